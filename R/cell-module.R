# The methods that nn_convlstm_cell() and nn_convgru_cell() share.

cell_architecture <- function(input_dim, hidden_dim, kernel_size, dilation, ..., call) {
  new_architecture(
    input_dim,
    check_count(hidden_dim, call = call),
    list(kernel_size),
    dilations = list(dilation),
    ...,
    least_inputs = 0,
    args = c("hidden_dim", "kernel_size", "dilation"),
    call = call
  )
}

check_activations <- function(activation, recurrent_activation, call) {
  list(
    activation = check_choice(activation, names(activations), call = call),
    recurrent_activation = check_choice(recurrent_activation, names(gate_activations), call = call)
  )
}

fill_cell <- function(self, architecture, stride, activation, recurrent_activation, call) {
  chosen <- check_activations(activation, recurrent_activation, call)
  self$cell <- cell_name(architecture)
  self$activation <- chosen$activation
  self$recurrent_activation <- chosen$recurrent_activation
  self$hidden_dim <- architecture$hidden_dims
  self$stride <- check_strides(list(stride), architecture, "stride", call)[[1]]
  self$dilation <- architecture$dilations[[1]]
  self$circular <- architecture$circular

  shapes <- parameter_shapes(architecture)
  sizes <- shapes$cell_list.0.conv.weight
  kernel <- sizes[-(1:2)]
  # It only holds and initialises the weights, under the tutorial's keys.
  new_conv <- list(torch::nn_conv1d, torch::nn_conv2d, torch::nn_conv3d)[[length(kernel)]]
  has_bias <- !is.null(shapes$cell_list.0.conv.bias)
  self$conv <- new_conv(sizes[[2]], sizes[[1]], kernel, padding = kernel %/% 2, bias = has_bias)
  if (!is.null(shapes$cell_list.0.bias)) {
    bound <- 1 / sqrt(prod(sizes[-1]))
    self$bias <- torch::nn_parameter(torch::torch_empty(shapes$cell_list.0.bias)$uniform_(-bound, bound))
  }
}

# The name of the cell of a stack, or of a single cell.
module_cell <- function(module) {
  module_setting(module, "cell") %||% "lstm"
}

# A new_layer(), from the cell of each direction.
cell_layer <- function(modules, call) {
  field <- function(name) module_setting(modules[[1]], name)
  cell <- module_cell(modules[[1]])
  directions <- lapply(modules, function(module) {
    conv <- check_own_conv(module_field(module, "conv"), call)
    list(
      weight = module_field(conv, "weight"),
      bias = module_field(if (cell_kinds[[cell]]$bias_key == "bias") module else conv, "bias"),
      peephole = module_field(module, "peephole")
    )
  })
  new_layer(directions, field("dilation"), cell, field("stride"), field("activation"), field("recurrent_activation"))
}

cell_forward <- function(self, x, prev_states = NULL, ...) {
  cell <- cell_kinds[[module_cell(self)]]
  call <- call(paste0(cell$module, "_cell"))
  check_no_dots(..., call = call)
  state <- check_state(prev_states, cell, "`prev_states`", call)
  stack <- new_stack(list(cell_layer(list(self), call)), module_setting(self, "circular"), call = call)
  if (is_decoder_call(stack, x, call)) {
    x <- blank_frame(stack, state, call)
    stack <- with_blank_channel(stack)
  }
  public_state(run_cell(stack, x, state, call))
}

cell_init_hidden <- function(self, batch_size, ...) {
  call <- quote(init_hidden())
  weight <- self$conv$weight
  grid <- check_counts(c(...), arg = "...", call = call)
  if (length(grid) != weight$dim() - 2) {
    abort_input("The grid must have {weight$dim() - 2} size{?s}, not {length(grid)}.", call = call)
  }
  sizes <- c(check_count(batch_size, call = call), self$hidden_dim, ceiling(grid / (self$stride %||% 1)))
  zeros <- function(part) torch::torch_zeros(sizes, dtype = weight$dtype, device = weight$device)
  public_state(lapply(cell_kinds[[module_cell(self)]]$state, zeros))
}
