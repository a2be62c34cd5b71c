#' Import ConvLSTM weights from Keras or PyTorch
#'
#' Builds an [nn_convlstm()] that computes what the original does. Channels come
#' before the grid here, so Keras's channels-last input needs
#' `x$permute(c(1, 2, 5, 3, 4))`.
#'
#' * **Keras** `ConvLSTM2D`, with `padding = "same"`, unit strides, and the
#'   activations `tanh` and `sigmoid`. Keras 2 defaults to `hard_sigmoid`, which is
#'   a different model. Give each layer's `kernel`, `recurrent_kernel` and
#'   optional `bias`, in the order of `model.get_weights()`, or under names that
#'   end in those words. Named layers are stacked in the natural order of their
#'   names (`conv_lstm2d`, `conv_lstm2d_1`, ...).
#' * **ndrplz/ConvLSTM_pytorch**: its state dict, whose keys end in
#'   `cell_list.0.conv.weight` and so on. Other entries are ignored.
#'
#' @param weights A list of arrays or tensors, or the path of a safetensors file.
#' @param from `"keras"` or `"ndrplz"`.
#' @param ... Options for [nn_convlstm()] that weights do not show, such as
#'   `dilations` and `memory`.
#' @returns An `nn_convlstm` module.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' # One Keras layer with 2 input channels, 4 filters and a 3 x 3 kernel.
#' draw <- function(...) array(rnorm(prod(...), sd = 0.1), c(...))
#' model <- convlstm_import(list(draw(3, 3, 2, 16), draw(3, 3, 4, 16), draw(16)), from = "keras")
#' model(torch::torch_rand(1, 5, 2, 8, 8))[[1]][[1]]$shape
convlstm_import <- function(weights, from = c("keras", "ndrplz"), ...) {
  layers <- imported_layers(weights, check_choice(from, c("keras", "ndrplz")))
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
      ...
    )
  )
  if (!is.null(model$reverse_list)) {
    abort_input("Imported weights run in one direction, so {.arg bidirectional} must be FALSE.")
  }
  torch::with_no_grad(
    for (i in seq_along(layers)) {
      for (part in names(layers[[i]])) {
        model$cell_list[[i]]$conv[[part]]$copy_(torch::torch_tensor(layers[[i]][[part]]))
      }
    }
  )
  model
}

# list(weight, bias) for each layer, as arrays in this package's layout.
imported_layers <- function(weights, from, call = caller_env()) {
  arrays <- read_weights(weights, call)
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
  lapply(weights, function(values) {
    values <- if (is_tensor(values)) tensor_values(values) else values
    if (!is.numeric(values) || !all(is.finite(values))) {
      abort_input(
        "Each of {.arg weights} must be an array of finite numbers, not {describe(values)}.",
        call = call
      )
    }
    if (length(dim(values)) > 1) array(as.double(values), dim(values)) else as.double(values)
  })
}

read_safetensors <- function(path, call) {
  if (!file.exists(path) || dir.exists(path)) {
    abort_input("{.arg weights} must be a file that exists, not {.file {path}}.", call = call)
  }
  need_torch("Reading a safetensors file", call)
  tensors <- tryCatch(safetensors::safe_load_file(path, framework = "torch"), error = function(error) {
    abort_input(
      "{.file {path}} must be a safetensors file, but cannot be read as one.",
      parent = error,
      call = call
    )
  })
  tensors[seq_along(tensors)]
}

check_imported_layer <- function(layers, i, call) {
  shape <- dim(layers[[i]]$weight)
  hidden <- shape[1] / 4
  inputs <- if (i > 1) nrow(layers[[i - 1]]$weight) / 4 else max(shape[2] - hidden, 1)
  if (!length(shape) %in% 3:5 || hidden %% 1 != 0 || shape[[2]] != inputs + hidden) {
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
  expected <- paste0("cell_list.", seq_along(own) - 1, ".conv.weight", recycle0 = TRUE)
  if (!setequal(own, expected)) {
    abort_input("{.arg weights} must hold one ConvLSTM, with layers numbered from 0, not {own}.", call = call)
  }
  lapply(expected, function(key) {
    layer <- list(weight = arrays[[match(key, keys)]])
    layer$bias <- arrays[[match(sub("weight$", "bias", key), keys)]]
    layer
  })
}

keras_parts <- c("kernel", "recurrent_kernel", "bias")

# The arrays of each layer, in the order of `keras_parts`.
group_keras_arrays <- function(arrays) {
  keys <- sub(":0$", "", rlang::names2(arrays), useBytes = TRUE)
  prefixes <- sub("recurrent_kernel$", "", keys[endsWith(keys, "recurrent_kernel")], useBytes = TRUE)
  if (length(prefixes) > 0 && !anyDuplicated(keys)) {
    # Zero-padding the numbers puts conv_lstm2d_10 after conv_lstm2d_9.
    padded <- gsub(
      "0*([0-9]{9})",
      "\\1",
      gsub("([0-9]+)", "000000000\\1", prefixes, useBytes = TRUE),
      useBytes = TRUE
    )
    return(lapply(prefixes[order(padded, method = "radix")], function(prefix) {
      arrays[stats::na.omit(match(paste0(prefix, keras_parts), keys))]
    }))
  }
  is_kernel <- lengths(lapply(arrays, dim)) > 1
  unname(split(arrays, ceiling(cumsum(is_kernel) / 2)))
}

keras_layers <- function(arrays, call) {
  lapply(group_keras_arrays(arrays), function(parts) {
    shapes <- lapply(parts, function(part) dim(part) %||% length(part))
    rank <- length(shapes[[1]])
    gates <- shapes[[1]][[rank]]
    expected <- list(shapes[[1]], replace(shapes[[1]], rank - 1, gates / 4), gates)[seq_along(parts)]
    if (rank < 3 || !length(parts) %in% 2:3 || !isTRUE(all.equal(unname(shapes), expected))) {
      abort_input(
        paste(
          "A Keras layer must have a kernel (k, k, inputs, 4 * filters), a recurrent kernel (k, k, filters,",
          "4 * filters) and perhaps a bias, not {vapply(shapes, shape_text, '')}."
        ),
        call = call
      )
    }
    # Keras orders the gates i, f, g, o, and puts the channels last.
    rows <- as.vector(matrix(seq_len(gates), ncol = 4)[, c(1, 2, 4, 3)])
    by_channel <- lapply(parts[1:2], function(kernel) aperm(kernel, c(rank, seq_len(rank - 1))))
    joined <- matrix(c(by_channel[[1]], by_channel[[2]]), nrow = gates)[rows, ]
    dim(joined) <- c(gates, shapes[[1]][seq_len(rank - 2)], shapes[[1]][[rank - 1]] + gates / 4)
    layer <- list(weight = aperm(joined, c(1, rank, 1 + seq_len(rank - 2))))
    layer$bias <- if (length(parts) == 3) parts[[3]][rows]
    layer
  })
}
