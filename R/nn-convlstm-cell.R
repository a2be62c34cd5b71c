#' One step of a convolutional LSTM
#'
#' For decoders, and other loops that must see each step's output before they
#' can make the next input. Where the whole sequence is known, [nn_convlstm()]
#' is faster.
#'
#' @section Calling the module:
#' `cell(x, prev_states = NULL)` takes `x` of shape
#' `(batch, channel, height, width)` and the previous `list(h, c)`, or `NULL`
#' for zeros. It returns the next `list(h, c)`. With `input_dim = 0`, `x` is `NULL`.
#' `cell$init_hidden(batch_size, height, width)` makes a state of zeros for an input
#' of that size.
#'
#' The cell reads its weights afresh at every call, so it sees any change to them.
#'
#' @inheritParams nn_convlstm
#' @param hidden_dim The number of hidden channels.
#' @param kernel_size The size of the kernel: one number, or one for each axis.
#' @param stride,dilation The stride of the convolution of `x`, and the spacing of the
#'   kernel's taps, given likewise.
#' @returns An `nn_module`.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' cell <- nn_convlstm_cell(input_dim = 1, hidden_dim = 1, kernel_size = 3)
#' frame <- torch::torch_rand(2, 1, 8, 8)
#' state <- NULL
#' for (step in 1:3) {
#'   state <- cell(frame, state)
#'   frame <- state[[1]]
#' }
nn_convlstm_cell <- function(
  input_dim,
  hidden_dim,
  kernel_size,
  bias = TRUE,
  ...,
  activation = c("tanh", "relu"),
  recurrent_activation = c("sigmoid", "hard_sigmoid", "hard_sigmoid_keras2"),
  stride = 1,
  dilation = 1,
  circular = FALSE,
  grid_rank = 2,
  peephole = FALSE,
  forget_bias = NULL
) {
  # Loading makes this the initialize method of a module generator, so `self` is the new module.
  call <- quote(nn_convlstm_cell())
  need_torch("`nn_convlstm_cell()`", call)
  check_no_dots(..., call = call)
  architecture <- cell_architecture(
    input_dim,
    hidden_dim,
    kernel_size,
    dilation,
    bias = bias,
    circular = circular,
    grid_rank = grid_rank,
    peephole = peephole,
    call = call
  )
  forget_bias <- check_forget_bias(forget_bias, architecture, call)
  fill_cell(self, architecture, stride, activation, recurrent_activation, call)
  if (!is.null(forget_bias)) {
    torch::with_no_grad(self$conv$bias$narrow(1, forget_rows(hidden_dim)[[1]], hidden_dim)$fill_(forget_bias))
  }
  if (peephole) {
    self$peephole <- torch::nn_parameter(torch::torch_zeros(3, hidden_dim))
  }
}

cell_initialize <- as_initializer(nn_convlstm_cell)
