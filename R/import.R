#' Import ConvLSTM weights from Keras or PyTorch
#'
#' Builds an [nn_convlstm()] that computes what the original does. Channels come
#' before the grid here, so Keras's channels-last input needs
#' `x$permute(c(1, 2, 5, 3, 4))`.
#'
#' * **Keras** `ConvLSTM2D`, with `padding = "same"`. Its weights do not show its
#'   activations or `strides`, so give those too, unless they were Keras's defaults.
#'   Give each layer's `kernel`, `recurrent_kernel` and
#'   optional `bias`, in the order of `model.get_weights()`, or under names that
#'   end in those words. Named layers are stacked in the natural order of their
#'   names (`conv_lstm2d`, `conv_lstm2d_1`, ...). Entries of other layers, such as
#'   batch norm or `Conv3D`, are refused; only named `Dense` ones are left out, with
#'   a message. `dilations` are refused too, because Keras dilates only the
#'   input's convolution.
#' * **ndrplz/ConvLSTM_pytorch**: its state dict, whose keys end in
#'   `cell_list.0.conv.weight` and so on. Entries outside `cell_list` are ignored.
#'
#' A file is checked whole before it is read, and one that is cut short or damaged
#' is an error. Convert a `.keras` or `.weights.h5` file in Python, with
#' `safetensors.numpy.save_file({w.path: w.numpy() for w in model.weights}, path)`.
#'
#' @param weights A list of arrays or tensors, or the path of a safetensors file.
#' @param from `"keras"` or `"ndrplz"`. `NULL` means `"ndrplz"` if the names have `cell_list`
#'   in them, and else `"keras"`.
#' @param activation,recurrent_activation,go_backwards The Keras layers' own settings, which their
#'   weights do not show. `go_backwards = TRUE` cannot be carried over.
#'   For `recurrent_activation`, `NULL` and `"hard_sigmoid"` mean the default and the hard sigmoid of the Keras that
#'   the weights' names show: those of Keras 2 end in `:0`. Weights without names need `"sigmoid"`,
#'   `"hard_sigmoid_keras2"` or `"hard_sigmoid_keras3"`.
#' @param ... Options for [nn_convlstm()] that weights do not show, such as
#'   `strides`, `recurrent_dropout`, `memory` and `returns`. Keras's `dropout` is `input_dropout`.
#' @returns An `nn_convlstm` module.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' # One Keras layer with 2 input channels, 4 filters and a 3 x 3 kernel.
#' draw <- function(...) array(rnorm(prod(...), sd = 0.1), c(...))
#' weights <- list(draw(3, 3, 2, 16), draw(3, 3, 4, 16), draw(16))
#' model <- convlstm_import(weights, from = "keras", recurrent_activation = "sigmoid")
#' model(torch::torch_rand(1, 5, 2, 8, 8))[[1]][[1]]$shape
convlstm_import <- function(
  weights,
  from = NULL,
  ...,
  activation = "tanh",
  recurrent_activation = NULL,
  go_backwards = FALSE
) {
  weights <- read_weights(weights, rlang::current_env())
  is_ndrplz <- any(grepl("cell_list.", rlang::names2(weights), fixed = TRUE, useBytes = TRUE))
  from <- check_choice(from %||% if (is_ndrplz) "ndrplz" else "keras", c("keras", "ndrplz"), "from")
  check_import_options(list(...), from)
  check_keras_direction(go_backwards)
  layers <- imported_layers(weights, from)
  gate <- if (from == "keras") keras_gate(rlang::names2(weights), recurrent_activation) else recurrent_activation
  chosen <- check_activations(activation, gate %||% "sigmoid", rlang::current_env())
  need_torch("`convlstm_import()`")
  shapes <- lapply(layers, function(layer) dim(layer$weight))
  hidden <- vapply(shapes, function(shape) shape[[1]] / 4, 0)
  model <- torch::with_torch_manual_seed(
    seed = 1,
    nn_convlstm(
      shapes[[1]][[2]] - hidden[[1]],
      hidden,
      lapply(shapes, `[`, -(1:2)),
      bias = !is.null(layers[[1]]$bias),
      grid_rank = length(shapes[[1]]) - 2,
      activation = chosen$activation,
      recurrent_activation = chosen$recurrent_activation,
      ...
    )
  )
  torch::with_no_grad(
    for (i in seq_along(layers)) {
      for (part in names(layers[[i]])) {
        model$cell_list[[i]]$conv[[part]]$copy_(torch::torch_tensor(layers[[i]][[part]]))
      }
    }
  )
  model
}

check_import_options <- function(options, from, call = caller_env()) {
  if (isTRUE(options[["bidirectional"]])) {
    abort_input("Imported weights run in one direction, so {.arg bidirectional} must be FALSE.", call = call)
  }
  if (from == "keras" && !isTRUE(all(unlist(options[["dilations"]]) == 1))) {
    abort_input(
      c(
        "A dilated Keras layer cannot be carried over, so {.arg dilations} must be 1.",
        i = "Keras dilates only the input's convolution, and {.fn nn_convlstm} the recurrent one too."
      ),
      call = call
    )
  }
}

# list(weight, bias) for each layer, as arrays in this package's layout.
imported_layers <- function(weights, from, call = caller_env()) {
  labels <- ifelse(rlang::names2(weights) == "", seq_along(weights), rlang::names2(weights))
  is_used <- from == "keras" | grepl("cell_list.", labels, fixed = TRUE, useBytes = TRUE)
  arrays <- Map(function(values, label) weight_array(values, label, call), weights[is_used], labels[is_used])
  layers <- if (from == "keras") keras_layers(arrays, call) else ndrplz_layers(arrays, call)
  if (length(layers) == 0) {
    abort_input("{.arg weights} must hold a ConvLSTM layer from {from}, but none was found.", call = call)
  }
  for (i in seq_along(layers)) {
    check_imported_layer(layers, i, call)
  }
  layers
}

read_weights <- function(weights, call) {
  if (rlang::is_string(weights)) {
    weights <- read_safetensors(weights, call)
  }
  if (!is.list(weights) || is.object(weights)) {
    abort_input(
      "{.arg weights} must be a list of arrays, or the path of a safetensors file, not {describe(weights)}.",
      call = call
    )
  }
  weights
}

largest_float32 <- (2 - 2^-23) * 2^127

weight_array <- function(values, label, call) {
  values <- if (is_tensor(values)) tensor_values(values) else values
  if (!is.numeric(values) || length(values) == 0 || !isTRUE(all(abs(values) <= largest_float32))) {
    abort_input(
      "Each of {.arg weights} must be an array of finite numbers that float32 holds, but entry {label} is not.",
      call = call
    )
  }
  if (length(dim(values)) > 1) array(as.double(values), dim(values)) else as.double(values)
}

check_imported_layer <- function(layers, i, call) {
  shape <- dim(layers[[i]]$weight)
  hidden <- shape[1] / 4
  inputs <- if (i > 1) nrow(layers[[i - 1]]$weight) / 4 else max(shape[2] - hidden, 1)
  rank <- length(dim(layers[[1]]$weight))
  if (!length(shape) %in% intersect(3:5, rank) || hidden %% 1 != 0 || shape[[2]] != inputs + hidden) {
    abort_input(
      paste(
        "Layer {i}'s weights must make (4 * hidden, inputs + hidden, kernel...) and",
        "follow from the layer before, not {shape_text(shape)}."
      ),
      call = call
    )
  }
  expected <- if (is.null(layers[[1]]$bias)) 0 else shape[[1]]
  if (length(layers[[i]]$bias) != expected) {
    abort_input(
      "Layer {i}'s bias must have {expected} value{?s}, not {length(layers[[i]]$bias)}.",
      call = call
    )
  }
}

ndrplz_layers <- function(arrays, call) {
  keys <- sub("^.*cell_list[.]", "cell_list.", rlang::names2(arrays), useBytes = TRUE)
  own <- keys[grepl("^cell_list[.][0-9]+[.]conv[.]weight$", keys, useBytes = TRUE)]
  expected <- paste0("cell_list.", seq_along(own) - 1L, ".conv.weight", recycle0 = TRUE)
  if (!setequal(own, expected)) {
    abort_input("{.arg weights} must hold one ConvLSTM, with layers numbered from 0, not {own}.", call = call)
  }
  others <- setdiff(keys[startsWith(keys, "cell_list.")], c(own, sub("weight$", "bias", own)))
  if (length(others) > 0) {
    abort_input("Only a cell's convolution can be carried over, and not {others}.", call = call)
  }
  lapply(expected, function(key) {
    layer <- list(weight = arrays[[match(key, keys)]])
    layer$bias <- arrays[[match(sub("weight$", "bias", key), keys)]]
    layer
  })
}
