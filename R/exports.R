# Written by `make docs`. Do not edit.

native_watch_tensors <- function(tensors) {
    .Call('_torchmem_native_watch_tensors', PACKAGE = 'torchmem', tensors)
}

native_changed_tensors <- function(watch, tensors) {
    .Call('_torchmem_native_changed_tensors', PACKAGE = 'torchmem', watch, tensors)
}

native_stand_ins <- function(tensors) {
    .Call('_torchmem_native_stand_ins', PACKAGE = 'torchmem', tensors)
}

native_snapshots <- function(tensors) {
    .Call('_torchmem_native_snapshots', PACKAGE = 'torchmem', tensors)
}

native_tensor_facts <- function(tensors) {
    .Call('_torchmem_native_tensor_facts', PACKAGE = 'torchmem', tensors)
}

native_nodes <- function(tensors) {
    .Call('_torchmem_native_nodes', PACKAGE = 'torchmem', tensors)
}

native_ends_reached <- function(results, nodes) {
    .Call('_torchmem_native_ends_reached', PACKAGE = 'torchmem', results, nodes)
}

native_fingerprints <- function(tensors) {
    .Call('_torchmem_native_fingerprints', PACKAGE = 'torchmem', tensors)
}

native_placement <- function(tensors) {
    .Call('_torchmem_native_placement', PACKAGE = 'torchmem', tensors)
}

native_lantern_convlstm <- function(stack, x, states, lengths) {
    .Call('_torchmem_native_lantern_convlstm', PACKAGE = 'torchmem', stack, x, states, lengths)
}

native_lantern_cell <- function(stack, x, state) {
    .Call('_torchmem_native_lantern_cell', PACKAGE = 'torchmem', stack, x, state)
}

native_allocate <- function(bytes) {
    .Call('_torchmem_native_allocate', PACKAGE = 'torchmem', bytes)
}

native_free <- function(block) {
    invisible(.Call('_torchmem_native_free', PACKAGE = 'torchmem', block))
}

native_connect_census <- function(hook) {
    invisible(.Call('_torchmem_native_connect_census', PACKAGE = 'torchmem', hook))
}

native_census_request <- function() {
    .Call('_torchmem_native_census_request', PACKAGE = 'torchmem')
}

native_answer_census <- function(place) {
    invisible(.Call('_torchmem_native_answer_census', PACKAGE = 'torchmem', place))
}

native_begin_checkpoint <- function() {
    invisible(.Call('_torchmem_native_begin_checkpoint', PACKAGE = 'torchmem'))
}

native_end_checkpoint <- function() {
    invisible(.Call('_torchmem_native_end_checkpoint', PACKAGE = 'torchmem'))
}

native_convlstm <- function(stack, x, states, lengths) {
    .Call('_torchmem_native_convlstm', PACKAGE = 'torchmem', stack, x, states, lengths)
}

native_convlstm_cell <- function(stack, x, state) {
    .Call('_torchmem_native_convlstm_cell', PACKAGE = 'torchmem', stack, x, state)
}

native_start_spilling <- function(folder, cap) {
    .Call('_torchmem_native_start_spilling', PACKAGE = 'torchmem', folder, cap)
}

native_stop_spilling <- function() {
    .Call('_torchmem_native_stop_spilling', PACKAGE = 'torchmem')
}

native_introduce <- function(tensors, kind) {
    invisible(.Call('_torchmem_native_introduce', PACKAGE = 'torchmem', tensors, kind))
}

native_spill_all <- function(device) {
    invisible(.Call('_torchmem_native_spill_all', PACKAGE = 'torchmem', device))
}

native_take_page_uses <- function(go_on) {
    .Call('_torchmem_native_take_page_uses', PACKAGE = 'torchmem', go_on)
}

native_census <- function(weights, optimizer, others, device, first_node) {
    .Call('_torchmem_native_census', PACKAGE = 'torchmem', weights, optimizer, others, device, first_node)
}

native_bind_lantern <- function(path) {
    invisible(.Call('_torchmem_native_bind_lantern', PACKAGE = 'torchmem', path))
}

native_instruction_sets <- function() {
    .Call('_torchmem_native_instruction_sets', PACKAGE = 'torchmem')
}

native_threads <- function(count) {
    .Call('_torchmem_native_threads', PACKAGE = 'torchmem', count)
}

native_kernel_threads <- function(count) {
    .Call('_torchmem_native_kernel_threads', PACKAGE = 'torchmem', count)
}

native_is_forked <- function() {
    .Call('_torchmem_native_is_forked', PACKAGE = 'torchmem')
}

native_note_earlier_fork <- function() {
    invisible(.Call('_torchmem_native_note_earlier_fork', PACKAGE = 'torchmem'))
}

native_set_up_cuda <- function(allowed, nvrtc_files, cache) {
    invisible(.Call('_torchmem_native_set_up_cuda', PACKAGE = 'torchmem', allowed, nvrtc_files, cache))
}

native_try_nvrtc <- function() {
    .Call('_torchmem_native_try_nvrtc', PACKAGE = 'torchmem')
}

native_cuda_notices <- function() {
    .Call('_torchmem_native_cuda_notices', PACKAGE = 'torchmem')
}

native_cuda_choices <- function() {
    .Call('_torchmem_native_cuda_choices', PACKAGE = 'torchmem')
}

native_dry_run <- function(stack, input, device) {
    .Call('_torchmem_native_dry_run', PACKAGE = 'torchmem', stack, input, device)
}

native_start_meter <- function(device, peaks, marked) {
    invisible(.Call('_torchmem_native_start_meter', PACKAGE = 'torchmem', device, peaks, marked))
}

native_stop_meter <- function() {
    .Call('_torchmem_native_stop_meter', PACKAGE = 'torchmem')
}

native_trainer <- function(network, samples, levels, optimizer) {
    .Call('_torchmem_native_trainer', PACKAGE = 'torchmem', network, samples, levels, optimizer)
}

native_trainer_evaluate <- function(trainer, rows, piece) {
    .Call('_torchmem_native_trainer_evaluate', PACKAGE = 'torchmem', trainer, rows, piece)
}

native_trainer_differentiate <- function(trainer, rows, piece, teaching, total_weight) {
    .Call('_torchmem_native_trainer_differentiate', PACKAGE = 'torchmem', trainer, rows, piece, teaching, total_weight)
}

native_trainer_update <- function(trainer, learning_rate, clip_norm) {
    invisible(.Call('_torchmem_native_trainer_update', PACKAGE = 'torchmem', trainer, learning_rate, clip_norm))
}

native_trainer_is_finite <- function(trainer) {
    .Call('_torchmem_native_trainer_is_finite', PACKAGE = 'torchmem', trainer)
}

native_trainer_gradients <- function(trainer) {
    .Call('_torchmem_native_trainer_gradients', PACKAGE = 'torchmem', trainer)
}

native_trainer_set_gradients <- function(trainer, gradients) {
    invisible(.Call('_torchmem_native_trainer_set_gradients', PACKAGE = 'torchmem', trainer, gradients))
}

native_trainer_weights <- function(trainer) {
    .Call('_torchmem_native_trainer_weights', PACKAGE = 'torchmem', trainer)
}

native_trainer_state <- function(trainer) {
    .Call('_torchmem_native_trainer_state', PACKAGE = 'torchmem', trainer)
}

native_trainer_keep <- function(trainer) {
    invisible(.Call('_torchmem_native_trainer_keep', PACKAGE = 'torchmem', trainer))
}

native_trainer_kept <- function(trainer) {
    .Call('_torchmem_native_trainer_kept', PACKAGE = 'torchmem', trainer)
}

native_trainer_free <- function(trainer) {
    invisible(.Call('_torchmem_native_trainer_free', PACKAGE = 'torchmem', trainer))
}

native_forecast <- function(network, samples, sizes, piece) {
    .Call('_torchmem_native_forecast', PACKAGE = 'torchmem', network, samples, sizes, piece)
}

native_roll_out <- function(rollout, read, x, known, horizon) {
    .Call('_torchmem_native_roll_out', PACKAGE = 'torchmem', rollout, read, x, known, horizon)
}

native_view_values <- function(view) {
    .Call('_torchmem_native_view_values', PACKAGE = 'torchmem', view)
}

native_point_losses <- function(loss, output, target, level) {
    .Call('_torchmem_native_point_losses', PACKAGE = 'torchmem', loss, output, target, level)
}

native_holdings <- function(tensors, device, seconds) {
    .Call('_torchmem_native_holdings', PACKAGE = 'torchmem', tensors, device, seconds)
}

native_open_journal <- function(path, heading) {
    invisible(.Call('_torchmem_native_open_journal', PACKAGE = 'torchmem', path, heading))
}

native_close_journal <- function() {
    invisible(.Call('_torchmem_native_close_journal', PACKAGE = 'torchmem'))
}

native_journal_note <- function(is_epoch, number, lines) {
    invisible(.Call('_torchmem_native_journal_note', PACKAGE = 'torchmem', is_epoch, number, lines))
}

native_journal_trouble <- function() {
    .Call('_torchmem_native_journal_trouble', PACKAGE = 'torchmem')
}

native_connect <- function(hooks) {
    invisible(.Call('_torchmem_native_connect', PACKAGE = 'torchmem', hooks))
}

native_request_vector <- function(bytes, holder) {
    invisible(.Call('_torchmem_native_request_vector', PACKAGE = 'torchmem', bytes, holder))
}

native_collect_between_calls <- function(is_grad_enabled) {
    invisible(.Call('_torchmem_native_collect_between_calls', PACKAGE = 'torchmem', is_grad_enabled))
}

native_disconnect <- function() {
    invisible(.Call('_torchmem_native_disconnect', PACKAGE = 'torchmem'))
}

native_set_managing <- function(on) {
    invisible(.Call('_torchmem_native_set_managing', PACKAGE = 'torchmem', on))
}

native_set_budget <- function(share) {
    invisible(.Call('_torchmem_native_set_budget', PACKAGE = 'torchmem', share))
}

native_default_budget <- function() {
    .Call('_torchmem_native_default_budget', PACKAGE = 'torchmem')
}

native_goal <- function(live) {
    .Call('_torchmem_native_goal', PACKAGE = 'torchmem', live)
}

native_set_limit <- function(device, limit) {
    invisible(.Call('_torchmem_native_set_limit', PACKAGE = 'torchmem', device, limit))
}

native_host_collected <- function(by_user) {
    invisible(.Call('_torchmem_native_host_collected', PACKAGE = 'torchmem', by_user))
}

native_collect <- function(full) {
    invisible(.Call('_torchmem_native_collect', PACKAGE = 'torchmem', full))
}

native_device <- function(device) {
    .Call('_torchmem_native_device', PACKAGE = 'torchmem', device)
}

native_devices <- function() {
    .Call('_torchmem_native_devices', PACKAGE = 'torchmem')
}

native_stats <- function(device) {
    .Call('_torchmem_native_stats', PACKAGE = 'torchmem', device)
}

native_reset_peak <- function(device) {
    .Call('_torchmem_native_reset_peak', PACKAGE = 'torchmem', device)
}

native_release <- function(device) {
    invisible(.Call('_torchmem_native_release', PACKAGE = 'torchmem', device))
}

native_mark_step <- function() {
    .Call('_torchmem_native_mark_step', PACKAGE = 'torchmem')
}

native_begin_pieces <- function() {
    invisible(.Call('_torchmem_native_begin_pieces', PACKAGE = 'torchmem'))
}

native_end_pieces <- function(completed) {
    invisible(.Call('_torchmem_native_end_pieces', PACKAGE = 'torchmem', completed))
}

native_sample_requests <- function() {
    invisible(.Call('_torchmem_native_sample_requests', PACKAGE = 'torchmem'))
}

native_begin_pass <- function() {
    invisible(.Call('_torchmem_native_begin_pass', PACKAGE = 'torchmem'))
}

native_end_pass <- function(ends_step) {
    invisible(.Call('_torchmem_native_end_pass', PACKAGE = 'torchmem', ends_step))
}

native_close_epoch <- function(device) {
    .Call('_torchmem_native_close_epoch', PACKAGE = 'torchmem', device)
}

native_steps <- function(device, open_one) {
    .Call('_torchmem_native_steps', PACKAGE = 'torchmem', device, open_one)
}

native_clear_log <- function() {
    invisible(.Call('_torchmem_native_clear_log', PACKAGE = 'torchmem'))
}

native_set_aside <- function(on) {
    invisible(.Call('_torchmem_native_set_aside', PACKAGE = 'torchmem', on))
}

native_watch <- function(device) {
    .Call('_torchmem_native_watch', PACKAGE = 'torchmem', device)
}

native_watch_take <- function(watch) {
    .Call('_torchmem_native_watch_take', PACKAGE = 'torchmem', watch)
}

native_connect_phases <- function(on) {
    invisible(.Call('_torchmem_native_connect_phases', PACKAGE = 'torchmem', on))
}

native_phase <- function() {
    .Call('_torchmem_native_phase', PACKAGE = 'torchmem')
}

native_take_phase_peaks <- function(device) {
    .Call('_torchmem_native_take_phase_peaks', PACKAGE = 'torchmem', device)
}

native_start_trace <- function(device, minor_every, full_every, ceiling) {
    invisible(.Call('_torchmem_native_start_trace', PACKAGE = 'torchmem', device, minor_every, full_every, ceiling))
}

native_trace_length <- function() {
    .Call('_torchmem_native_trace_length', PACKAGE = 'torchmem')
}

native_stop_trace <- function() {
    .Call('_torchmem_native_stop_trace', PACKAGE = 'torchmem')
}

