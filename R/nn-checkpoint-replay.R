# Runs a checkpointed module on stand-ins for its inputs and weights, in the portable build.
#
# A replay is a list that first_run() fills in. Its `sources` are the inputs and then the weights.
# It holds the state that the module was in, but no tensor with a history.

# R torch has no getter for autocast.
autocast_state <- function() {
  lapply(c("cpu", "cuda"), function(device) {
    before <- torch::set_autocast(device)
    torch::unset_autocast(before)
    before
  })
}

# The weights in the slots of some modules, each once. Fields count too, as nn_lstm() keeps its
# parameters in one. `frozen` is the slots with the weights detached. `rebuild()` gives them with
# others in the weights' places, and with every other tensor detached.
weights_in <- function(slots) {
  parts <- split_tensors(lapply(slots, `[`, c("parameters", "fields")))
  is_weight <- vapply(parts$tensors, function(tensor) tensor$requires_grad && tensor$is_leaf, TRUE)
  addresses <- vapply(parts$tensors[is_weight], rlang::obj_address, "")
  constants <- detached(parts$tensors)
  list(
    tensors = parts$tensors[is_weight][!duplicated(addresses)],
    frozen = parts$rebuild(replace(parts$tensors, is_weight, constants[is_weight])),
    rebuild = new_slot_filler(
      lapply(slots, `[`, "training"),
      parts$rebuild,
      constants,
      which(is_weight),
      match(addresses, unique(addresses))
    )
  )
}

new_slot_filler <- function(rest, rebuild, constants, places, order) {
  list(rest, rebuild, constants, places, order) # forced, so that they let go of the caller's frame
  function(weights) Map(c, rebuild(replace(constants, places, weights[order])), rest)
}

# A buffer this large that did not change, such as a mask, is not kept twice.
largest_kept_buffer <- 2^16

# A function that gives the buffers as they were before the first run, for a replay to change.
buffers_for_replay <- function(saved, is_changed) {
  sizes <- vapply(saved$buffers, function(buffer) tensor_bytes(list(buffer)), 0)
  # Batch norm changes its statistics without counting a new version.
  is_copied <- is_changed | sizes <= largest_kept_buffer
  new_buffer_filler(
    split_tensors(lapply(saved$slots, `[[`, "buffers"))$rebuild,
    replace(saved$buffers, is_copied, saved$copies[is_copied]),
    is_copied
  )
}

new_buffer_filler <- function(rebuild, buffers, is_copied) {
  list(rebuild, buffers, is_copied)
  function() rebuild(replace(buffers, is_copied, copies_of(buffers[is_copied])))
}

# Autocast's cache stays off: a weight that was cast without gradients must not be reused with them.
run_bare <- function(replay, inputs) {
  for (state in replay$autocast) {
    torch::local_autocast(
      state$device,
      dtype = state$fast_dtype,
      enabled = state$enabled,
      cache_enabled = FALSE
    )
  }
  # Through a name, as R would keep the tensors of a constructed call in any traceback.
  call <- function(...) bare_forward(replay$instances[[1]], ...)
  arguments <- lapply(replay$arguments(inputs), function(value) {
    if (rlang::is_missing(value)) rlang::missing_arg() else enquote(value)
  })
  split_tensors(do.call(call, arguments))
}

# The first run. Gradients stay on, so that an output shows if it depends on some other tensor that
# has one. What the module writes to its fields and buffers stays.
run_frozen <- function(replay, inputs, slots, frozen) {
  thaw <- function(instance, before, frozen) {
    now <- module_slots(instance)
    untouched <- Filter(
      function(name) identical(now$fields[[name]], frozen$fields[[name]]),
      names(frozen$fields)
    )
    now$fields[untouched] <- before$fields[untouched]
    now$parameters[names(before$parameters)] <- before$parameters
    set_module_slots(instance, now)
  }
  on.exit(Map(thaw, replay$instances, slots, frozen))
  Map(set_module_slots, replay$instances, frozen)
  run_bare(replay, detached(inputs))
}

# Runs the module again with a graph, and returns `use(results, aliases)`. The results are the
# outputs and then the changed inputs. The aliases stand for the sources: gradients stop at them, so
# that the sources' own hooks run once and shared weights count once. With `connected`, they lead on
# to the sources, for second derivatives.
with_replay <- function(replay, sources, connected, use) {
  torch::local_enable_grad()
  alias <- function(source, wanted) {
    if (connected) source$view_as(source) else source$detach()$requires_grad_(wanted)
  }
  aliases <- Map(alias, sources, replay$wanted)
  inputs <- aliases[replay$inputs]
  inputs[replay$changed] <- lapply(inputs[replay$changed], function(input) input$clone())

  now <- list(slots = lapply(replay$instances, module_slots), random = random_state())
  on.exit({
    Map(set_module_slots, replay$instances, now$slots)
    set_random_state(now$random)
  })
  slots <- Map(
    function(slots, buffers) c(slots, list(buffers = buffers)),
    replay$slots(aliases[seq_along(aliases) > length(inputs)]),
    replay$buffers()
  )
  Map(set_module_slots, replay$instances, slots)
  set_random_state(replay$random)
  results <- c(run_bare(replay, inputs)$tensors, inputs[replay$changed])
  use(results, aliases[replay$wanted])
}

replay_gradients <- function(replay, sources, upstream) {
  create_graph <- is_creating_graph()
  with_replay(replay, sources, create_graph, function(results, aliases) {
    results <- results[replay$tracked]
    used <- need_gradients(results)
    if (!any(used)) {
      return(lapply(aliases, torch::torch_zeros_like))
    }
    # A nested $backward() can hang R torch.
    safe_autograd_grad(
      results[used],
      aliases,
      upstream[used],
      create_graph = create_graph,
      allow_unused = TRUE
    )
  })
}
