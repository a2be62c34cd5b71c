# The methods that nn_convlstm() and nn_convgru() share.

# The output sequences that each choice of `returns` needs.
returned_outputs <- list(lists = NULL, sequence = "last", last = "none")

set_stack_options <- function(self, memory, outputs, returns, dropout, input_dropout, recurrent_dropout, call) {
  self$memory <- check_choice(memory, memory_modes, call = call)
  self$outputs <- check_choice(outputs, c("all", "last", "none"), call = call)
  self$returns <- check_choice(returns, names(returned_outputs), call = call)
  if (self$returns != "lists" && self$outputs != "all") {
    abort_input('{.arg outputs} is only for {.code returns = "lists"}, not for {.val {self$returns}}.', call = call)
  }
  self$dropout <- check_share(dropout, call = call)
  self$input_dropout <- check_share(input_dropout, call = call)
  self$recurrent_dropout <- check_share(recurrent_dropout, call = call)
}

# `new_cell(...)` makes one, from the arguments that all kinds of cell take.
add_cells <- function(self, architecture, strides, activation, recurrent_activation, call, new_cell) {
  strides <- check_strides(strides, architecture, "strides", call)
  chosen <- check_activations(activation, recurrent_activation, call)
  new_cells <- function() {
    # R torch names the cells by printing their numbers, and those names are in the state dict.
    withr::local_options(scipen = 0)
    torch::nn_module_list(Map(
      new_cell,
      input_dim = layer_inputs(architecture),
      hidden_dim = architecture$hidden_dims,
      kernel_size = architecture$kernel_sizes,
      dilation = architecture$dilations,
      stride = strides,
      MoreArgs = c(architecture[c("bias", "circular")], grid_rank = length(architecture$circular), chosen)
    ))
  }
  self$cell <- cell_name(architecture)
  self$n_layers <- length(architecture$hidden_dims)
  self$cell_list <- new_cells()
  if (architecture$bidirectional) {
    self$reverse_list <- new_cells()
  }
}

module_returns <- function(self, call = caller_env()) {
  check_choice(module_setting(self, "returns") %||% "lists", names(returned_outputs), "returns", call)
}

module_stack <- function(self, call = caller_env()) {
  field <- function(name) module_setting(self, name)
  forward <- module_setting(module_field(self, "cell_list"), "children")
  reverse <- module_setting(module_field(self, "reverse_list"), "children")
  lapply(c(forward, reverse), check_own_cell, module_cell(self), call)
  layers <- lapply(seq_along(forward), function(i) cell_layer(c(forward[i], reverse[i]), call))
  dropout <- no_dropout
  if (field("training")) {
    dropout[] <- vapply(names(dropout), function(name) field(name) %||% 0, 0)
  }
  outputs <- returned_outputs[[module_returns(self, call)]] %||% field("outputs")
  new_stack(layers, module_setting(forward[[1]], "circular"), field("memory"), outputs, dropout, call)
}

stack_forward <- function(self, x, state = NULL, lengths = NULL, ..., steps = NULL) {
  cell <- cell_kinds[[module_cell(self)]]
  call <- call(cell$module)
  check_no_dots(..., call = call)
  stack <- module_stack(self, call)
  states <- check_states(state, cell, length(stack$layers), call)
  if (is_decoder_call(stack, x, call)) {
    frame <- blank_frame(stack, unlist(states), call)
    x <- frame$unsqueeze(2)$expand(c(-1, check_count(steps, call = call), rep(-1, frame$dim() - 1)))
    stack <- with_blank_channel(stack)
  } else if (!is.null(steps)) {
    abort_input("{.arg steps} is only for a model with {.code input_dim = 0}: {.arg x} has its own.", call = call)
  }
  run_stack(stack, x, states, as_lengths(lengths, call), call, module_returns(self, call))
}
