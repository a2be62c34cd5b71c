# A checkpoint where torchmem has no autograd engine. The module runs on stand-ins for its tensors. Its
# graph shows what each result depends on, and is then replaced by a node whose backward runs the module
# again from R. nn-checkpoint-replay.R has that second run.

# `as_usual` is the bare module's call, which is evaluated only if there can be no checkpoint.
checkpoint_by_node <- function(module, arguments, as_usual) {
  # Each level's backward takes one of R torch's workers, and the pass around them takes up to two.
  # A checkpoint that is nested deeper is recomputed as a part of its parent.
  run <- if ((the$checkpoint_depth %||% 0) < torch_workers - 2) first_run(module, arguments)
  if (is.null(run)) {
    return(as_usual)
  }
  obstacle <- checkpoint_obstacle(run)
  if (is.null(obstacle)) {
    return(attach_replay(run))
  }
  if (nzchar(obstacle)) {
    cli::cli_warn(
      "This {.cls {class(module)[[1]]}} runs without a checkpoint, because it {obstacle}.",
      class = "torchmem_warning_checkpoint"
    )
  }
  if (!any(run$replay$has_new_history)) {
    return(run$rebuild(run$results))
  }
  # That history is the stand-in's, and the caller's tensor needs it too.
  undo_first_run(run)
  as_usual
}

# Runs the module, unless none of its tensors needs a gradient, and describes what it did.
first_run <- function(module, arguments) {
  instances <- module_instances(list(module))
  slots <- lapply(instances, module_slots)
  parts <- split_tensors(list(arguments = arguments, slots = slots))
  addresses <- addresses_of(parts$tensors)
  tensors <- parts$tensors[!duplicated(addresses)]
  before <- native_tensor_facts(tensors)
  if (!any(before$requires_grad)) {
    return(NULL)
  }
  need_nested_backward("`nn_checkpoint()`", tensors[before$is_elsewhere])
  is_argument <- unique(addresses) %in% addresses_of(split_tensors(arguments)$tensors)
  is_weight <- vapply(tensors, inherits, TRUE, "nn_parameter")
  is_input <- before$is_defined & !is_weight & (is_argument | before$requires_grad)
  is_state <- !is_weight & !is_input
  replay <- list(
    instances = instances,
    rebuild = parts$rebuild,
    order = match(addresses, unique(addresses)),
    is_input = is_input,
    is_state = is_state,
    random = random_state(),
    autocast = cpu_autocast(),
    depth = (the$checkpoint_depth %||% 0) + 1
  )

  # Only afterwards is it known what the module changes. The backups have the tensors' histories.
  backups <- replace(tensors, is_state, native_snapshots(tensors[is_state]))
  watch <- native_watch_tensors(tensors[!is_state])
  stand_ins <- replace(tensors, !is_state, native_stand_ins(tensors[!is_state]))
  nodes <- native_nodes(stand_ins)
  called <- call_on_stand_ins(replay, slots, stand_ins, tensors)
  after <- native_tensor_facts(stand_ins)
  backups[!is_state] <- native_changed_tensors(watch, tensors[!is_state])

  replay$is_changed <- !is_state & !vapply(backups, is.null, TRUE)
  replay$has_new_history <- !is_state & !mapply(identical, native_nodes(stand_ins), nodes, USE.NAMES = FALSE)
  sources <- replace(tensors, replay$is_changed | is_state, backups[replay$is_changed | is_state])
  replay$held <- replace(sources, is_input, list(NULL))

  outputs <- split_tensors(called$value)
  results <- c(swap_tensors(outputs$tensors, stand_ins, tensors), stand_ins[replay$has_new_history])
  replay$tracked <- results_to_replay(results, tensors, after$storage[!replay$has_new_history])
  reached <- native_ends_reached(results[replay$tracked], nodes)
  replay$checked <- intersect(which(is_weight & !replay$is_changed), unlist(reached))
  replay$fingerprints <- list(
    results = native_fingerprints(results[replay$tracked]),
    weights = native_fingerprints(tensors[replay$checked])
  )
  list(
    replay = replay,
    slots = slots,
    tensors = tensors,
    sources = sources,
    results = results,
    reached = reached,
    rebuild = outputs$rebuild,
    has_changed_shared = anyDuplicated(after$storage[replay$is_changed], incomparables = NA) > 0,
    has_stored_gradient = any(need_gradients(called$stored), after$requires_grad[is_state]),
    may_hide_tensors = may_hide_tensors(called$value)
  )
}

# The places of the results that have activations behind them, each once. The module's `tensors` have none,
# and neither have views of their `storages`.
results_to_replay <- function(results, tensors, storages) {
  facts <- native_tensor_facts(results)
  addresses <- addresses_of(results)
  is_view <- !is.na(facts$storage) & facts$storage %in% storages
  which(facts$requires_grad & !is_view & !addresses %in% addresses_of(tensors) & !duplicated(addresses))
}

# The module's value, and the tensors that it has `stored` in its slots. What it writes there stays, with
# the real tensors in the stand-ins' places.
call_on_stand_ins <- function(replay, slots, stand_ins, tensors) {
  given <- replay$rebuild(stand_ins[replay$order])
  restore <- function() {
    now <- lapply(replay$instances, module_slots)
    if (identical(now, given$slots)) {
      Map(set_module_slots, replay$instances, slots, now)
      return(list())
    }
    parts <- split_tensors(now)
    Map(set_module_slots, replay$instances, parts$rebuild(swap_tensors(parts$tensors, stand_ins, tensors)), now)
    parts$tensors[!addresses_of(parts$tensors) %in% addresses_of(c(stand_ins, tensors))]
  }
  on.exit(restore())
  Map(set_module_slots, replay$instances, given$slots, slots)
  value <- call_module(replay, given$arguments)
  on.exit()
  list(value = value, stored = restore())
}

undo_first_run <- function(run) {
  replay <- run$replay
  undone <- which(replay$is_changed | replay$is_state)
  undone <- undone[!as.logical(Map(torch::torch_equal, run$tensors[undone], run$sources[undone]))]
  undo_side_effects(list(
    instances = replay$instances,
    slots = run$slots,
    buffers = run$tensors[undone],
    copies = run$sources[undone],
    random = replay$random
  ))
}

# Why a replay would not give the bare module's gradients, or NULL. It is "" where the bare module
# fails, and so speaks for itself.
checkpoint_obstacle <- function(run) {
  is_trained_leaf <- function(tensor) tensor$requires_grad && tensor$is_leaf
  if (any(vapply(run$tensors[run$replay$has_new_history], is_trained_leaf, TRUE))) {
    ""
  } else if (anyNA(unlist(run$reached))) {
    "uses a tensor with a gradient that is neither an argument nor its own parameter"
  } else if (run$may_hide_tensors) {
    "returns an object that may hide tensors"
  } else if (run$has_stored_gradient) {
    "stores a tensor with a gradient in a field"
  } else if (run$has_changed_shared) {
    "changes in place arguments that share their memory"
  }
}

# The module's value, and the inputs that it changed, with the replay as their history. Lantern's node
# gives a gradient to all of its inputs, so results that depend on different tensors get different nodes.
attach_replay <- function(run) {
  tracked <- run$replay$tracked
  results <- run$results
  for (ends in unique(run$reached)) {
    places <- tracked[vapply(run$reached, identical, TRUE, ends)]
    results[places] <- apply_replay_node(results[places], run$sources, run$replay, places, ends)
  }
  results <- swap_tensors(run$results, run$results[tracked], results[tracked])
  changed <- run$tensors[run$replay$has_new_history]
  Map(function(input, result) input$copy_(result), changed, utils::tail(results, length(changed)))
  run$rebuild(results)
}

# The node keeps its closures alive, so no tensor with a history may stay within their reach: each
# would then pin the node before it, and a chain would take one full collection for each link.
apply_replay_node <- function(results, sources, replay, places, ends) {
  parcel <- rlang::env(emptyenv(), results = results, inputs = sources[replay$is_input])
  on.exit(rm(list = c("results", "inputs"), envir = parcel))
  labels <- paste0("source", ends)
  do.call(new_replay_node(parcel, labels, replay, places, ends), stats::setNames(sources[ends], labels))
}

new_replay_node <- function(parcel, labels, replay, places, ends) {
  list(parcel, labels, replay, places, ends) # forced, so that they let go of the caller's frame
  forward <- function() {
    ctx <- get("ctx")
    ctx$save_for_backward(!!!parcel$inputs)
    forget_inputs(ctx)
    detached(parcel$results)
  }
  formals(forward) <- rlang::rep_named(c("ctx", labels), list(rlang::missing_arg()))
  backward <- function(ctx, upstream) {
    collect_if_grown() # frees the blocks that were replayed before this one
    upstream <- if (is.list(upstream)) upstream else list(upstream)
    stats::setNames(replay_gradients(replay, unname(ctx$saved_variables), places, ends, upstream), labels)
  }
  torch::autograd_function(forward, backward)
}

# Here a collection also returns free pages, which then have to be mapped again. Less growth than this does
# not repay that.
least_resident_growth <- 2^26

# The portable build sees only the process's resident memory. A trial step stands for a larger one.
collect_if_grown <- function() {
  resident <- allocated_on(native_device("cpu"))
  the$least_resident <- min(the$least_resident, resident)
  if (isTRUE(the$in_trial) || !isTRUE(resident > 0) || resident - the$least_resident > least_resident_growth) {
    native_collect(full = FALSE)
    the$least_resident <- allocated_on(native_device("cpu"))
  }
}
