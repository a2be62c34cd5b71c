# Tensors inside R structures.

is_defined <- function(tensor) {
  !is.null(tensor) && !torch::is_undefined_tensor(tensor)
}

# The tensors in `x` at any depth, and a function that puts others in their places. That function
# holds none of the original tensors, and returns whole whatever has none. `opaque` says that `x`
# also has environments or functions, which may hide more.
split_tensors <- function(x) {
  found <- rlang::env(tensors = list(), opaque = FALSE)
  hollow <- function(x) {
    if (is_tensor(x)) {
      found$tensors[[length(found$tensors) + 1]] <- x
      return(list(index = length(found$tensors)))
    }
    found$opaque <- found$opaque || is.environment(x) || is.function(x)
    before <- length(found$tensors)
    # Without its class, as the elements of a date-time or a version are such objects again.
    parts <- if (is.list(x)) lapply(unclass(x), hollow)
    if (length(found$tensors) > before) list(parts = parts, attributes = attributes(x)) else list(whole = x)
  }
  skeleton <- hollow(x)
  list(tensors = found$tensors, rebuild = new_rebuilder(skeleton), opaque = found$opaque)
}

new_rebuilder <- function(skeleton) {
  force(skeleton)
  function(tensors) fill_skeleton(skeleton, tensors)
}

fill_skeleton <- function(skeleton, tensors) {
  switch(
    names(skeleton)[[1]],
    whole = skeleton$whole,
    index = tensors[[skeleton$index]],
    parts = `attributes<-`(lapply(skeleton$parts, fill_skeleton, tensors), skeleton$attributes)
  )
}

tensor_bytes <- function(tensors) {
  sum(vapply(tensors, function(tensor) tensor$numel() * tensor$element_size(), 0))
}

need_gradients <- function(tensors) {
  vapply(tensors, function(tensor) tensor$requires_grad, TRUE)
}

detached <- function(tensors) {
  lapply(tensors, function(tensor) tensor$detach())
}

copies_of <- function(tensors) {
  lapply(tensors, function(tensor) tensor$detach()$clone())
}

# Through `data()`, which leaves valid the graphs that have saved the tensors.
overwrite <- function(tensors, values) {
  Map(function(tensor, value) tensor$data()$copy_(value$detach()), tensors, values)
}
