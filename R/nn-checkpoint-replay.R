# The second run of a checkpointed module, in the portable build.
#
# A replay is a list that first_run() fills in. Each tensor among the arguments and in the module's slots
# counts once, and is of one of three kinds:
#
# - A weight is a parameter. The replay holds the tensor itself, or what it was if the first run changed it.
# - An input is any other argument, or any other tensor with a gradient. Autograd saves it, as the replay
#   must hold no history.
# - The rest, buffers above all, are state. The replay holds a snapshot from before the first run.

call_module <- function(replay, arguments) {
  depth <- the$checkpoint_depth
  on.exit(the$checkpoint_depth <- depth)
  the$checkpoint_depth <- replay$depth
  # Through a name, as R would keep the tensors of a constructed call in any traceback.
  call <- function(...) bare_forward(replay$instances[[1]], ...)
  do.call(call, lapply(arguments, function(value) {
    if (rlang::is_missing(value)) rlang::missing_arg() else enquote(value)
  }))
}

# Runs the module in the state of its first run, and leaves the present state as it is. The `results` are
# the outputs and then the inputs that got a new history. Gradients stop at the `stand_ins`, so that the real
# tensors' hooks run once.
run_again <- function(replay, inputs) {
  torch::local_enable_grad()
  if (!is.null(replay$autocast) || !is.null(cpu_autocast())) {
    torch::local_autocast("cpu", dtype = replay$autocast, enabled = !is.null(replay$autocast))
  }
  stand_ins <- replace(replay$held, replay$is_input, inputs)
  stand_ins[!replay$is_state] <- native_stand_ins(stand_ins[!replay$is_state])
  tensors <- stand_ins
  tensors[replay$is_state] <- native_snapshots(tensors[replay$is_state])
  tensors[replay$is_changed] <- lapply(tensors[replay$is_changed], function(tensor) {
    `attributes<-`(tensor$clone(), attributes(tensor))
  })
  given <- replay$rebuild(tensors[replay$order])

  now <- list(slots = lapply(replay$instances, module_slots), random = random_state())
  on.exit(add = TRUE, {
    Map(set_module_slots, replay$instances, now$slots)
    set_random_state(now$random)
  })
  Map(set_module_slots, replay$instances, given$slots, now$slots)
  set_random_state(replay$random)
  outputs <- split_tensors(call_module(replay, given$arguments))$tensors
  list(results = c(outputs, tensors[replay$has_new_history]), stand_ins = stand_ins)
}

# Threads may add in another order, which moves a result by far less than this share of its size.
replay_tolerance <- 1e-5

# Whether `results`, from run_again(), are those of the first run.
is_reproduced <- function(replay, results) {
  is_near <- function(now, was) isTRUE(sum((now - was)^2) <= replay_tolerance^2 * sum(was^2))
  length(results) >= max(replay$tracked, 0) &&
    all(as.logical(Map(is_near, native_fingerprints(results[replay$tracked]), replay$fingerprints$results)))
}

# The gradients of the tensors at `ends`, from those of the results at `places`.
replay_gradients <- function(replay, inputs, places, ends, upstream) {
  # By their values, as R torch's ignite optimizers and writes through $data() count no new version.
  if (!identical(native_fingerprints(replay$held[replay$checked]), replay$fingerprints$weights)) {
    abort_replay(replay, "A weight has been modified by an inplace operation since the forward pass.")
  }
  again <- run_again(replay, inputs)
  results <- again$results[places]
  if (!is_reproduced(replay, again$results)) {
    abort_replay(replay, "It gave another result, so something that it reads has changed since the forward pass.")
  }
  # Lantern gives zeros for a result that the loss leaves out, and zero times an infinite slope is NaN.
  is_used <- need_gradients(results)
  create_graph <- is_creating_graph()
  if (length(places) > 1 && !create_graph) {
    is_used <- is_used & vapply(upstream, function(gradient) gradient$any()$item(), TRUE)
  }
  sources <- again$stand_ins[ends]
  is_wanted <- need_gradients(sources) & any(is_used) # a weight may have been frozen since
  sources[!is_wanted] <- lapply(sources[!is_wanted], torch::torch_zeros_like)
  if (any(is_wanted)) {
    # A nested $backward() can hang R torch.
    sources[is_wanted] <- safe_autograd_grad(
      results[is_used],
      sources[is_wanted],
      upstream[is_used],
      create_graph = create_graph,
      allow_unused = TRUE
    )
  }
  sources
}

abort_replay <- function(replay, reason) {
  abort_torchmem(
    "checkpoint",
    c(
      "{.fn nn_checkpoint} cannot run this {.cls {class(replay$instances[[1]])[[1]]}} again for backward.",
      x = "{reason}",
      i = "Make such changes, an optimizer's step too, after backward, or leave this module without a checkpoint."
    ),
    call = NULL,
    .envir = environment()
  )
}
