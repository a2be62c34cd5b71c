# Tensors inside R structures.

is_defined <- function(tensor) {
  !is.null(tensor) && !torch::is_undefined_tensor(tensor)
}

# The tensors in `x` at any depth, and a function that puts others in their places. That function
# holds none of the original tensors.
split_tensors <- function(x) {
  found <- rlang::env(tensors = list())
  hollow <- function(x) {
    if (is_tensor(x)) {
      found$tensors[[length(found$tensors) + 1]] <- x
      return(structure(length(found$tensors), class = "torchmem_slot"))
    }
    if (is.list(x)) {
      x[] <- lapply(x, hollow)
    }
    x
  }
  skeleton <- hollow(x)
  list(tensors = found$tensors, rebuild = new_rebuilder(skeleton))
}

new_rebuilder <- function(skeleton) {
  force(skeleton)
  function(tensors) fill_slots(skeleton, tensors)
}

fill_slots <- function(x, tensors) {
  if (inherits(x, "torchmem_slot")) {
    return(tensors[[unclass(x)]])
  }
  if (is.list(x)) {
    x[] <- lapply(x, fill_slots, tensors)
  }
  x
}

tensor_bytes <- function(tensors) {
  sum(vapply(tensors, function(tensor) tensor$numel() * tensor$element_size(), 0))
}

# torch's random streams, to put back later.
random_state <- function() {
  list(cpu = torch::torch_get_rng_state(), cuda = if (torch::cuda_is_available()) torch::cuda_get_rng_state())
}

set_random_state <- function(state) {
  torch::torch_set_rng_state(state$cpu)
  if (!is.null(state$cuda)) {
    torch::cuda_set_rng_state(state$cuda)
  }
}

# Until `frame` exits, torch's random streams and a module's buffers may change, and are then put back.
local_side_effects <- function(module, frame = caller_env()) {
  random <- random_state()
  buffers <- module$buffers
  originals <- lapply(buffers, function(buffer) buffer$detach())
  # The buffers work on copies meanwhile. Copying back would invalidate graphs that have saved them.
  lapply(buffers, function(buffer) buffer$set_data(buffer$detach()$clone()))
  withr::defer(envir = frame, {
    set_random_state(random)
    Map(function(buffer, original) buffer$set_data(original), buffers, originals)
  })
}
