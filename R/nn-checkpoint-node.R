# A checkpoint where torchmem has no autograd engine: one node, whose backward runs the module again
# from R. nn-checkpoint-replay.R has that second run.

# `as_usual` is the bare module's call, which is evaluated only if there can be no checkpoint.
checkpoint_by_node <- function(module, arguments, as_usual) {
  run <- first_run(module, arguments)
  if (is.null(run)) as_usual else attach_replay(run)
}

# Runs the module on detached tensors, so that it builds no graph. Returns what attach_replay()
# needs; or NULL, with everything as it was, where the module has to run as usual.
first_run <- function(module, arguments) {
  saved <- save_side_effects(module_instances(list(module)))
  inputs <- split_tensors(arguments)
  weights <- weights_in(saved$slots)
  sources <- c(inputs$tensors, weights$tensors)
  if (!any(need_gradients(sources))) {
    return(NULL)
  }
  need_nested_backward("`nn_checkpoint()`", sources)
  # Copies with a history, as only afterwards is it known which inputs the module changes.
  backups <- lapply(inputs$tensors, function(input) input$clone())
  versions <- tensor_versions(c(inputs$tensors, saved$buffers))
  replay <- list(
    instances = saved$instances,
    slots = weights$rebuild,
    arguments = inputs$rebuild,
    inputs = seq_along(inputs$tensors),
    random = saved$random,
    autocast = autocast_state()
  )
  outputs <- run_frozen(replay, inputs$tensors, saved$slots, weights$frozen)
  is_changed <- tensor_versions(c(inputs$tensors, saved$buffers)) != versions
  changed <- which(is_changed[replay$inputs])

  replay$changed <- changed
  replay$buffers <- buffers_for_replay(saved, is_changed[length(inputs$tensors) + seq_along(saved$buffers)])
  replay$wanted <- need_gradients(replace(sources, changed, backups[changed]))
  obstacle <- checkpoint_obstacle(outputs, inputs$tensors[changed]) %||%
    stored_gradient(replay, replace(sources, changed, backups[changed]), saved$slots)
  if (!is.null(obstacle)) {
    undo_side_effects(saved)
    overwrite(inputs$tensors[changed], backups[changed])
    if (nzchar(obstacle)) {
      cli::cli_warn(
        "This {.cls {class(module)[[1]]}} runs without a checkpoint, because it {obstacle}.",
        class = "torchmem_warning_checkpoint"
      )
    }
    return(NULL)
  }
  sources[changed] <- backups[changed]
  list(replay = replay, sources = sources, outputs = outputs, changed = inputs$tensors[changed])
}

tensor_versions <- function(tensors) {
  vapply(tensors, function(tensor) as.double(tensor$`_version`()), 0)
}

# Why a replay would not give the bare module's gradients, or NULL. It is "" where the bare module
# fails, and so speaks for itself.
checkpoint_obstacle <- function(outputs, changed) {
  if (any(vapply(changed, function(input) input$requires_grad && input$is_leaf, TRUE))) {
    ""
  } else if (any(need_gradients(outputs$tensors))) {
    "uses a tensor with a gradient that is neither an argument nor its own parameter"
  } else if (outputs$opaque) {
    "returns an object that may hide tensors"
  } else if (anyDuplicated(lapply(changed, function(input) input$storage()$data_ptr()))) {
    "changes in place arguments that share their memory"
  }
}

# An obstacle if the first run has put a tensor in a field, and a run with gradients shows that to have one.
stored_gradient <- function(replay, sources, before) {
  field_tensors <- function(slots) split_tensors(lapply(slots, `[[`, "fields"))$tensors
  addresses <- function(tensors) vapply(tensors, rlang::obj_address, "")
  now <- function() field_tensors(lapply(replay$instances, module_slots))
  has_history <- function(...) any(vapply(now(), function(tensor) !tensor$is_leaf, TRUE))
  has_stored <- !all(addresses(now()) %in% addresses(field_tensors(before)))
  if (has_stored && with_replay(replay, sources, FALSE, has_history)) {
    "stores a tensor with a gradient in a field"
  }
}

# Gives the outputs, and the inputs that were changed, an autograd node whose backward is the replay.
attach_replay <- function(run) {
  replay <- run$replay
  results <- c(run$outputs$tensors, detached(run$changed))
  replay$tracked <- vapply(results, function(result) result$is_floating_point() || result$is_complex(), TRUE)
  if (!all(replay$wanted[replay$changed])) {
    # The caller's data must not join the graph, unless the bare module would make it.
    replay$tracked <- with_replay(replay, run$sources, FALSE, function(again, aliases) need_gradients(again))
  }
  if (any(replay$tracked)) {
    results[replay$tracked] <- apply_replay_node(results[replay$tracked], run$sources, replay)
  }
  is_output <- seq_along(results) <= length(run$outputs$tensors)
  Map(function(input, result) if (result$requires_grad) input$copy_(result), run$changed, results[!is_output])
  run$outputs$rebuild(results[is_output])
}

# The node keeps its closures alive, so no tensor with a history may stay within their reach: each
# would then pin the node before it, and a chain would take one full collection for each link.
apply_replay_node <- function(results, sources, replay) {
  parcel <- rlang::env(emptyenv(), results = results, sources = sources)
  on.exit(rm(list = c("results", "sources"), envir = parcel))
  labels <- paste0("source", which(replay$wanted))
  do.call(new_replay_node(parcel, labels, replay), stats::setNames(sources[replay$wanted], labels))
}

new_replay_node <- function(parcel, labels, replay) {
  list(parcel, labels, replay) # forced, so that they let go of the caller's frame
  forward <- function() {
    ctx <- get("ctx")
    ctx$save_for_backward(!!!parcel$sources)
    forget_inputs(ctx)
    detached(parcel$results)
  }
  formals(forward) <- rlang::rep_named(c("ctx", labels), list(rlang::missing_arg()))
  backward <- function(ctx, upstream) {
    native_collect(full = FALSE) # frees the block that was replayed before this one
    upstream <- if (is.list(upstream)) upstream else list(upstream)
    stats::setNames(replay_gradients(replay, unname(ctx$saved_variables), upstream), labels)
  }
  torch::autograd_function(forward, backward)
}
