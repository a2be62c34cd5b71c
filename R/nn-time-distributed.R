#' Apply a module to every frame
#'
#' For the layers before, between and after [nn_convlstm()] layers: a
#' convolution that shrinks or widens the grid, a norm, or a head. The frames of
#' all samples go through `module` as one batch, so a batch norm takes its
#' statistics over samples and time.
#'
#' @section Calling the module:
#' `model(x, ...)` takes `x` of shape `(batch, time, ...)`, and passes the other
#' arguments on as they are. `module` returns one tensor, and the result has its
#' dimensions after `(batch, time)`.
#'
#' A traced module takes any batch size, and refuses another number of steps.
#'
#' @param module An `nn_module` for a batch of frames. Its keys in the state
#'   dict start with `module.`.
#' @returns An `nn_module`.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' model <- torch::nn_sequential(
#'   nn_convlstm(1, 8, 3, returns = "sequence"),
#'   nn_time_distributed(torch::nn_conv2d(8, 1, 1))
#' )
#' model(torch::torch_rand(2, 5, 1, 12, 12))$shape
nn_time_distributed <- function(module) {
  # Loading makes this the initialize method of a module generator, so `self` is the new module.
  call <- quote(nn_time_distributed())
  need_torch("`nn_time_distributed()`", call)
  self$module <- check_module(module, call = call)
}

time_distributed_initialize <- as_initializer(nn_time_distributed)

time_distributed_forward <- function(self, x, ...) {
  call <- quote(nn_time_distributed())
  shape <- check_tensor(x, call = call)$shape
  if (length(shape) < 2 || shape[[2]] == 0) {
    abort_input("{.arg x} must be (batch, time, ...) with at least one step, not {shape_text(shape)}.", call = call)
  }
  if (is_tracing()) {
    # The trace has the number of steps as a constant, and this makes it refuse another.
    x <- torch::torch_stack(x$unbind(2), 2)
  }
  result <- module_field(self, "module")(x$flatten(end_dim = 2), ...)
  if (!is_tensor(result) || !isTRUE(result$shape[1] == prod(shape[1:2]))) {
    abort_input(
      paste(
        "{.arg module} must return one tensor with a row for each of the {prod(shape[1:2])} frames, not",
        if (is_tensor(result)) "one of shape {shape_text(result$shape)}." else "{describe(result)}."
      ),
      call = call
    )
  }
  result$unflatten(1, c(-1, shape[[2]]))
}
