# Tensors inside R structures.

is_defined <- function(tensor) {
  !is.null(tensor) && !torch::is_undefined_tensor(tensor)
}

# R values as a tensor, in code that may be traced. A trace points into the R vector and does not copy it, so the vector
# is then kept for good. R torch's operators make such a tensor of a number on their left, or in a comparison: write
# `x + 1` and `x$le(1)` there, and not `1 + x` or `x <= 1`.
traceable_tensor <- function(values, device, dtype = NULL) {
  if (is_tracing()) {
    key <- rlang::hash(values)
    values <- the$traced_values[[key]] <- the$traced_values[[key]] %||% values
  }
  torch::torch_tensor(values, dtype = dtype, device = device)
}

# The tensors in `x` at any depth, and a function that puts others in their places. That function
# holds none of the original tensors.
split_tensors <- function(x) {
  found <- rlang::env(emptyenv(), tensors = list())
  hollow <- function(tensor) {
    found$tensors[[length(found$tensors) + 1]] <- tensor
    `class<-`(length(found$tensors), "torchmem_place")
  }
  skeleton <- rapply(list(x), hollow, "torch_tensor", how = "replace")
  list(tensors = found$tensors, rebuild = new_rebuilder(skeleton))
}

new_rebuilder <- function(skeleton) {
  force(skeleton)
  function(tensors) {
    rapply(skeleton, function(place) tensors[[unclass(place)]], "torchmem_place", how = "replace")[[1]]
  }
}

# Whether `x` has environments or functions, in which split_tensors() does not look.
may_hide_tensors <- function(x) {
  any(rapply(list(x), function(part) is.environment(part) || is.function(part)))
}

addresses_of <- function(tensors) {
  vapply(tensors, rlang::obj_address, "")
}

# `tensors`, with the matching one of `new` in the place of each that is among `old`.
swap_tensors <- function(tensors, old, new) {
  places <- match(addresses_of(tensors), addresses_of(old))
  replace(tensors, !is.na(places), new[places[!is.na(places)]])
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
