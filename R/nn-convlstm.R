#' A convolutional LSTM
#'
#' @description
#' A stack of ConvLSTM layers, each of which runs a whole sequence as one fused
#' operation. With its defaults it is the model of the R torch tutorial
#' "Convolutional LSTM for spatial forecasting", with the same arguments,
#' initialisation, state-dict keys and return value. `convlstm()` is the same
#' generator, under the tutorial's name.
#'
#' A layer convolves `x` and the previous `h`, joined on the channel axis, into
#' the gates `i`, `f`, `o` and `g`. Then `c = f * c + i * g` and
#' `h = o * tanh(c)`. Padding keeps the size of the grid; where it is uneven,
#' the extra cell comes after the grid, as in Keras.
#'
#' @section Calling the module:
#' `model(x, state = NULL, lengths = NULL, steps = NULL)`
#'
#' * `x` is `(batch, time, channel, height, width)`, or has `grid_rank` axes
#'   in place of the last two.
#' * `state` has a `list(h, c)` for each layer, each
#'   `(batch, hidden, height, width)`. `NULL` means zeros. To feed a sequence in
#'   chunks, pass on the state that the last chunk returned; to truncate
#'   backpropagation there, `$detach()` its tensors first.
#' * `lengths` has each sample's number of steps. Later steps are not read and
#'   cost nothing, their outputs are zero, and the final state is that of the
#'   sample's own last step.
#' * `steps` is for a decoder with `input_dim = 0`, which runs on from its
#'   state: `model(NULL, state, steps = 10)`.
#'
#' By default the result is `list(outputs, states)`. `outputs` has each layer's
#' `(batch, time, hidden, height, width)`, and `states` each layer's final
#' `list(h, c)`. With 16-bit weights or under autocast, `c` stays float32.
#'
#' Second derivatives (`create_graph = TRUE`) work, at the speed and memory of
#' plain torch operations.
#'
#' [torch::jit_trace()] records plain torch operations, so a traced module needs
#' nothing of torchmem. It takes any batch size and grid, and refuses another
#' number of steps, or another size along an axis with a stride. `lengths` are recorded as constants, so they cannot be
#' a tensor there.
#'
#' The portable build (see [torchmem_sitrep()]) fuses all types but float64 on the
#' CPU, and 2-D grids on a CUDA GPU. The rest runs on plain operations, which have
#' no `memory` modes.
#'
#' @param input_dim The number of channels of `x`, or 0 for a decoder without
#'   input.
#' @param hidden_dims The number of hidden channels, for each layer.
#' @param kernel_sizes The size of the kernel, for each layer. An element of a
#'   list may have a size for each axis: `list(c(2, 3))`.
#' @param n_layers The number of layers, at most 1024. A single value of
#'   `hidden_dims`, `kernel_sizes` or `dilations` serves them all.
#' @param bias Whether the gates have a bias.
#' @param ... Must be empty.
#' @param memory What the forward pass keeps for the backward pass. `"store"`
#'   keeps the gates, five times the size of the outputs. `"recompute"` keeps
#'   little but the outputs, and runs forward again. `"auto"` stores when that
#'   takes at most a quarter of the memory left, in the system and under the
#'   limit of [mem_manage()]. Without gradients nothing is kept.
#' @param outputs Whose output sequences the lists have: those of `"all"` layers,
#'   the `"last"`, or `"none"`. The others are `NULL`. Without gradients, in
#'   one direction and without masks, they then take no memory that grows with the sequence.
#' @param returns `"lists"` is the tutorial's result. The others are one tensor,
#'   as [torch::nn_sequential()] and luz's `predict()` need: the last layer's
#'   output `"sequence"`, or its `"last"` `h`.
#' @param activation The function of `g`, and of `c` on its way to `h`. On a CPU,
#'   `"relu"` is slower: its `h` has no bound, which rules out the fastest convolutions.
#' @param recurrent_activation The function of the other gates. `"hard_sigmoid"` is
#'   `x / 6 + 0.5`, clipped to between 0 and 1, as in torch and Keras 3.
#'   `"hard_sigmoid_keras2"` has `x / 5`.
#' @param strides The strides of the convolution of `x`, given like `kernel_sizes`.
#'   A layer's outputs and states then have `ceiling(size / stride)` cells along each
#'   axis, as under Keras's `padding = "same"`. An axis with a stride takes no dilation,
#'   and if it wraps around, the stride must divide it.
#' @param dilations The spacing of the kernel's taps, at most 1024, given like
#'   `kernel_sizes`.
#' @param circular Whether the grid wraps around, for each axis. Use
#'   `c(FALSE, TRUE)` for latitude by longitude.
#' @param grid_rank The number of axes of the grid: 1, 2 or 3.
#' @param bidirectional Whether each layer also reads the sequence from its end,
#'   with weights of its own in `reverse_list`. Outputs and states then have
#'   twice the channels, the forward direction's first.
#' @param peephole Whether gates `i`, `f` and `o` see the cell, each through one
#'   weight for each hidden channel. The weights start at zero.
#' @param dropout The probability of dropping each value that a layer passes to
#'   the next, in training mode.
#' @param input_dropout,recurrent_dropout The probability of dropping each value of a
#'   layer's input, and of the `h` that it convolves, in training mode. Each keeps one mask
#'   for a whole sequence. They are Keras's `dropout` and `recurrent_dropout`.
#' @param forget_bias The forget gate's initial bias, or `NULL` to draw it like
#'   the others.
#' @returns An `nn_module`.
#' @seealso [nn_convgru()], [nn_convlstm_cell()] for single steps, [nn_time_distributed()] for
#'   the layers in between, [convlstm_fit()] for plain arrays,
#'   and [convlstm_import()] for weights from Keras or PyTorch.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' model <- nn_convlstm(input_dim = 1, hidden_dims = c(8, 1), kernel_sizes = 3)
#' x <- torch::torch_tensor(moving_beams(4))
#' forecast <- model(x[, 1:5, ..])[[2]][[2]][[1]]
#' torch::nnf_mse_loss(forecast, x[, 6, ..])$backward()
nn_convlstm <- function(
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
  peephole = FALSE,
  dropout = 0,
  input_dropout = 0,
  recurrent_dropout = 0,
  forget_bias = NULL
) {
  # Loading makes this the initialize method of a module generator, so `self` is the new module.
  call <- quote(nn_convlstm())
  need_torch("`nn_convlstm()`", call)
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
    peephole,
    least_inputs = 0,
    call = call
  )
  check_forget_bias(forget_bias, architecture, call)
  set_stack_options(self, memory, outputs, returns, dropout, input_dropout, recurrent_dropout, call)
  add_cells(self, architecture, strides, activation, recurrent_activation, call, function(...) {
    nn_convlstm_cell(..., peephole = peephole, forget_bias = forget_bias)
  })
}

#' @rdname nn_convlstm
#' @export
convlstm <- nn_convlstm

convlstm_initialize <- as_initializer(nn_convlstm)
