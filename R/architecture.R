# A ConvLSTM's hyperparameters as plain data, which modules and fits share.

most_layers <- 1024
most_spacing <- 1024 # of a dilation or a stride

one_per_layer <- function(x, n_layers, arg, call) {
  if (!length(x) %in% c(1, n_layers)) {
    abort_input(
      "{.arg {arg}} must have one value, or one for each of the {n_layers} layer{?s}, not {length(x)}.",
      call = call
    )
  }
  rep_len(x, n_layers)
}

one_per_axis <- function(x, rank, arg, call) {
  if (!length(x) %in% c(1, rank)) {
    abort_input(
      "{.arg {arg}} must have one value, or one for each of the grid's {rank} ax{?is/es}, not {length(x)}.",
      call = call
    )
  }
  rep_len(x, rank)
}

# A vector has a value for each layer; a list's elements may have one for each axis.
per_layer_and_axis <- function(x, n_layers, rank, max, arg, call) {
  if (!is.list(x)) {
    x <- as.list(check_counts(x, max = max, arg = arg, call = call))
  }
  lapply(one_per_layer(x, n_layers, arg, call), function(sizes) {
    one_per_axis(check_counts(sizes, max = max, arg = arg, call = call), rank, arg, call)
  })
}

# `args` names the caller's arguments for the hidden sizes, kernel sizes and dilations.
new_architecture <- function(
  input_dim,
  hidden_dims,
  kernel_sizes,
  n_layers = length(hidden_dims),
  bias = TRUE,
  dilations = 1,
  circular = FALSE,
  grid_rank = 2,
  bidirectional = FALSE,
  peephole = FALSE,
  cell = "lstm",
  least_inputs = 1,
  args = c("hidden_dims", "kernel_sizes", "dilations"),
  call = caller_env()
) {
  hidden <- check_counts(hidden_dims, arg = args[[1]], call = call)
  n_layers <- check_count(n_layers, max = most_layers, call = call)
  rank <- check_count(grid_rank, max = 3, call = call)
  if (!is.logical(circular) || anyNA(circular)) {
    abort_input("{.arg circular} must be TRUE or FALSE for each axis, not {describe(circular)}.", call = call)
  }
  architecture <- list(
    input_dim = as.integer(check_count(input_dim, least_inputs, call = call)),
    hidden_dims = one_per_layer(hidden, n_layers, args[[1]], call),
    kernel_sizes = per_layer_and_axis(kernel_sizes, n_layers, rank, .Machine$integer.max, args[[2]], call),
    dilations = per_layer_and_axis(dilations, n_layers, rank, most_spacing, args[[3]], call),
    circular = one_per_axis(unname(circular), rank, "circular", call),
    bias = check_flag(bias, call = call),
    bidirectional = check_flag(bidirectional, call = call),
    peephole = check_flag(peephole, call = call)
  )
  cell <- check_choice(cell, names(cell_kinds), call = call)
  architecture$cell <- if (cell != "lstm") cell
  if (peephole && !is.null(architecture$cell)) {
    abort_input("Only an LSTM has a cell state for {.arg peephole} to see.", call = call)
  }
  weights <- sum(vapply(parameter_shapes(architecture), prod, 0))
  if (weights > .Machine$integer.max) {
    abort_input(
      "The model must have fewer than 2^31 weights, not {format(weights, big.mark = ',')}.",
      call = call
    )
  }
  architecture
}

layer_inputs <- function(architecture) {
  outputs <- architecture$hidden_dims * (1 + architecture$bidirectional)
  c(architecture$input_dim, utils::head(outputs, -1))
}

# The state-dict prefix of each direction of a layer.
layer_prefixes <- function(architecture, layer) {
  paste0(c("cell_list", if (architecture$bidirectional) "reverse_list"), ".", as.integer(layer - 1), ".")
}

# Named as in the module's state dict, in the order of the trainer's parameters.
parameter_shapes <- function(architecture) {
  inputs <- layer_inputs(architecture)
  cell <- cell_of(architecture)
  shapes <- list()
  for (layer in seq_along(inputs)) {
    hidden <- as.double(architecture$hidden_dims[[layer]])
    own <- list(conv.weight = c(cell$gates * hidden, inputs[[layer]] + hidden, architecture$kernel_sizes[[layer]]))
    own[[cell$bias_key]] <- if (architecture$bias) biases_per_unit * hidden
    own$peephole <- if (architecture$peephole) c(3, hidden)
    for (prefix in layer_prefixes(architecture, layer)) {
      shapes[paste0(prefix, names(own))] <- own
    }
  }
  shapes
}

# The rows of a weight or a bias that belong to the forget gate.
forget_rows <- function(hidden) {
  hidden + seq_len(hidden)
}

check_forget_bias <- function(forget_bias, architecture, call = caller_env()) {
  if (is.null(forget_bias)) {
    return(NULL)
  }
  if (cell_name(architecture) != "lstm") {
    abort_input("Only an LSTM has a forget gate for {.arg forget_bias} to set.", call = call)
  }
  if (!architecture$bias) {
    abort_input("{.arg forget_bias} needs {.code bias = TRUE}, not FALSE.", call = call)
  }
  check_number(forget_bias, is.finite, "a finite number or NULL", call = call)
}

# The strides of each layer and axis. `arg` is the caller's name for them.
check_strides <- function(strides, architecture, arg, call) {
  dilations <- architecture$dilations
  strides <- per_layer_and_axis(strides, length(dilations), length(dilations[[1]]), most_spacing, arg, call)
  if (any(unlist(strides) > 1 & unlist(dilations) > 1)) {
    abort_input("{.arg {arg}} must be 1 on each axis that is dilated.", call = call)
  }
  if (architecture$input_dim == 0 && any(strides[[1]] > 1)) {
    abort_input("{.arg {arg}} must be 1 in a layer without input.", call = call)
  }
  strides
}

memory_modes <- c("auto", "store", "recompute")

no_dropout <- c(dropout = 0, input_dropout = 0, recurrent_dropout = 0)

# `directions` has a list(weight, bias, peephole) for each. What is NULL has its default.
new_layer <- function(directions, dilation, cell, stride = NULL, activation = NULL, recurrent_activation = NULL) {
  list(
    directions = directions,
    dilation = dilation,
    stride = stride %||% rep(1L, length(dilation)),
    cell = cell,
    activation = activation %||% "tanh",
    recurrent_activation = recurrent_activation %||% "sigmoid"
  )
}

# What the op takes, with a new_layer() for each layer.
new_stack <- function(layers, circular, memory = NULL, outputs = NULL, dropout = no_dropout, call = caller_env()) {
  list(
    layers = layers,
    circular = circular,
    dropout = dropout,
    outputs = check_choice(outputs %||% "all", c("all", "last", "none"), "outputs", call),
    memory = check_choice(memory %||% "auto", memory_modes, "memory", call),
    convolution = check_choice(
      getOption("torchmem.convolution", "auto"),
      c("auto", "direct", "winograd", "planar", "aten"),
      "options(torchmem.convolution)",
      call
    ),
    isa = check_choice(
      getOption("torchmem.isa", "auto"),
      c("auto", "avx512", "avx2", "portable"),
      "options(torchmem.isa)",
      call
    ),
    cuda = cuda_path(call)
  )
}
