#' A convolutional GRU
#'
#' @description
#' `nn_convgru()` is a stack of ConvGRU layers, each of which runs a whole sequence as one fused operation.
#' `nn_convgru_cell()` takes one step. They are lighter than [nn_convlstm()] and [nn_convlstm_cell()], and are
#' called in the same way, but a layer's state is the bare tensor `h` where theirs is `list(h, c)`.
#'
#' As in [torch::nn_gru()], the reset comes after the convolution:
#'
#' ```
#' r = sigmoid(conv(x, W_r) + conv(h, U_r) + b_r)
#' z = sigmoid(conv(x, W_z) + conv(h, U_z) + b_z)
#' n = tanh(conv(x, W_n) + b_x + r * (conv(h, U_n) + b_h))
#' h = z * h + (1 - z) * n
#' ```
#'
#' A cell's `conv$weight` has the rows of `r`, `z` and `n`, each with the channels of `x` and then of `h`. Its `bias`
#' has `b_x`, `b_r`, `b_z` and `b_h`.
#'
#' @inheritParams nn_convlstm
#' @inheritParams nn_convlstm_cell
#' @param activation The function of `n`.
#' @param recurrent_activation The function of `r` and `z`. See [nn_convlstm()].
#' @param memory What the forward pass keeps for the backward pass, as in [nn_convlstm()]. `"store"` keeps four times
#'   the size of the outputs.
#' @returns An `nn_module`.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' x <- torch::torch_tensor(moving_beams(4))
#' encoder <- nn_convgru(input_dim = 1, hidden_dims = 8, kernel_sizes = 3, strides = 2, returns = "last")
#' h <- encoder(x)
#' h$shape
#'
#' cell <- nn_convgru_cell(input_dim = 0, hidden_dim = 8, kernel_size = 3)
#' h <- cell(NULL, h)
nn_convgru <- function(
  input_dim,
  hidden_dims,
  kernel_sizes,
  n_layers = length(hidden_dims),
  bias = TRUE,
  ...,
  memory = c("auto", "store", "recompute"),
  outputs = c("all", "last", "none"),
  returns = c("lists", "sequence", "last"),
  activation = c("tanh", "relu"),
  recurrent_activation = c("sigmoid", "hard_sigmoid", "hard_sigmoid_keras2"),
  strides = 1,
  dilations = 1,
  circular = FALSE,
  grid_rank = 2,
  bidirectional = FALSE,
  dropout = 0,
  input_dropout = 0,
  recurrent_dropout = 0
) {
  # Loading makes this the initialize method of a module generator, so `self` is the new module.
  call <- quote(nn_convgru())
  need_torch("`nn_convgru()`", call)
  check_no_dots(..., call = call)
  architecture <- new_architecture(
    input_dim,
    hidden_dims,
    kernel_sizes,
    n_layers,
    bias,
    dilations,
    circular,
    grid_rank,
    bidirectional,
    cell = "gru",
    least_inputs = 0,
    call = call
  )
  set_stack_options(self, memory, outputs, returns, dropout, input_dropout, recurrent_dropout, call)
  add_cells(self, architecture, strides, activation, recurrent_activation, call, nn_convgru_cell)
}

#' @rdname nn_convgru
#' @export
nn_convgru_cell <- function(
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
  grid_rank = 2
) {
  call <- quote(nn_convgru_cell())
  need_torch("`nn_convgru_cell()`", call)
  check_no_dots(..., call = call)
  architecture <- cell_architecture(
    input_dim,
    hidden_dim,
    kernel_size,
    dilation,
    bias = bias,
    circular = circular,
    grid_rank = grid_rank,
    cell = "gru",
    call = call
  )
  fill_cell(self, architecture, stride, activation, recurrent_activation, call)
}

convgru_initialize <- as_initializer(nn_convgru)
gru_cell_initialize <- as_initializer(nn_convgru_cell)
