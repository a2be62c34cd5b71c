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
#' `cell$init_hidden(batch_size, height, width)` makes a state of zeros.
#'
#' The cell reads its weights afresh at every call, so it sees any change to them.
#'
#' @inheritParams nn_convlstm
#' @param hidden_dim The number of hidden channels.
#' @param kernel_size The size of the kernel: one number, or one for each axis.
#' @param dilation The spacing of its taps, given likewise.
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
  architecture <- new_architecture(
    input_dim,
    check_count(hidden_dim, call = call),
    list(kernel_size),
    1,
    bias,
    list(dilation),
    circular,
    grid_rank,
    peephole = peephole,
    least_inputs = 0,
    args = c("hidden_dim", "kernel_size", "dilation"),
    call = call
  )
  forget_bias <- check_forget_bias(forget_bias, bias, call)
  kernel <- architecture$kernel_sizes[[1]]
  self$hidden_dim <- hidden_dim
  self$dilation <- architecture$dilations[[1]]
  self$circular <- architecture$circular

  # It only holds and initialises the weights, under the tutorial's keys.
  new_conv <- list(torch::nn_conv1d, torch::nn_conv2d, torch::nn_conv3d)[[grid_rank]]
  self$conv <- new_conv(input_dim + hidden_dim, 4 * hidden_dim, kernel, padding = kernel %/% 2, bias = bias)
  if (!is.null(forget_bias)) {
    torch::with_no_grad(self$conv$bias$narrow(1, forget_rows(hidden_dim)[[1]], hidden_dim)$fill_(forget_bias))
  }
  if (peephole) {
    self$peephole <- torch::nn_parameter(torch::torch_zeros(3, hidden_dim))
  }
}

cell_initialize <- as_initializer(nn_convlstm_cell)

# A layer of new_stack(), from the cell of each direction.
cell_layer <- function(cells, call) {
  directions <- lapply(cells, function(cell) {
    conv <- check_own_conv(module_field(cell, "conv"), call)
    list(
      weight = module_field(conv, "weight"),
      bias = module_field(conv, "bias"),
      peephole = module_field(cell, "peephole")
    )
  })
  list(directions = directions, dilation = module_field(cells[[1]], "dilation"))
}

cell_forward <- function(self, x, prev_states = NULL, ...) {
  call <- quote(nn_convlstm_cell())
  check_no_dots(..., call = call)
  state <- check_state(prev_states, "`prev_states`", call)
  stack <- new_stack(list(cell_layer(list(self), call)), module_field(self, "circular"), call = call)
  if (is_decoder_call(stack, x, call)) {
    x <- blank_frame(stack, state, call)
    stack <- with_blank_channel(stack)
  }
  run_cell(stack, x, state, call)
}

cell_init_hidden <- function(self, batch_size, ...) {
  call <- quote(init_hidden())
  weight <- self$conv$weight
  grid <- check_counts(c(...), arg = "...", call = call)
  if (length(grid) != weight$dim() - 2) {
    abort_input("The grid must have {weight$dim() - 2} size{?s}, not {length(grid)}.", call = call)
  }
  sizes <- c(check_count(batch_size, call = call), self$hidden_dim, grid)
  lapply(1:2, function(i) torch::torch_zeros(sizes, dtype = weight$dtype, device = weight$device))
}
