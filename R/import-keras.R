# Finds the ConvLSTM layers among a Keras model's weights, and puts them in this package's layout.

keras_parts <- c("kernel", "recurrent_kernel", "bias")

array_shape <- function(values) {
  dim(values) %||% length(values)
}

# Keras 2 ends its keys with ":0", which make.names() and file names spell otherwise.
without_keras2_suffix <- function(keys) {
  sub(":0$|(kernel|bias)[._]0$", "\\1", keys, useBytes = TRUE)
}

check_keras_direction <- function(go_backwards, call = caller_env()) {
  if (check_flag(go_backwards, call = call)) {
    abort_input(
      c("{.arg go_backwards} cannot be carried over.", i = "Import without it, and flip the input's time."),
      call = call
    )
  }
}

# nn_convlstm()'s name for the gate. Keras 2 and Keras 3 differ in their default and in their hard sigmoid, and only
# the weights' names tell which made them.
keras_gate <- function(keys, recurrent_activation, call = caller_env()) {
  if (!is.null(recurrent_activation)) {
    check_choice(recurrent_activation, c(names(gate_activations), "hard_sigmoid_keras3"), call = call)
  }
  if (is.null(recurrent_activation) || recurrent_activation == "hard_sigmoid") {
    if (any(endsWith(setdiff(without_keras2_suffix(keys), keys), "kernel"))) {
      return("hard_sigmoid_keras2")
    }
    if (!any(endsWith(keys, "recurrent_kernel"))) {
      abort_input(
        c(
          "Weights without Keras's names do not show which gate they had, so {.arg recurrent_activation} must.",
          i = "It is {.val sigmoid} by default in Keras 3, and {.val hard_sigmoid_keras2} in Keras 2.",
          i = "The hard sigmoid of Keras 3 is {.val hard_sigmoid_keras3}."
        ),
        call = call
      )
    }
  }
  sub("_keras3", "", recurrent_activation %||% "sigmoid", fixed = TRUE)
}

keras_layers <- function(arrays, call) {
  keys <- without_keras2_suffix(rlang::names2(arrays))
  is_named <- any(endsWith(keys, "recurrent_kernel")) && !anyDuplicated(keys)
  if (any(grepl("bidirectional|(^|/)backward_", keys, useBytes = TRUE))) {
    abort_input("A Keras {.code Bidirectional} layer cannot be carried over.", call = call)
  }
  groups <- if (is_named) group_by_name(keys) else group_by_position(arrays)
  others <- setdiff(seq_along(arrays), unlist(groups))
  check_other_entries(arrays[others], if (is_named) keys[others], others, call)
  lapply(groups, function(group) keras_layer(arrays[group], call))
}

# The positions of each layer's arrays, in the order of `keras_parts`.
group_by_name <- function(keys) {
  prefixes <- sub("recurrent_kernel$", "", keys[endsWith(keys, "recurrent_kernel")], useBytes = TRUE)
  # Zero-padding the numbers puts conv_lstm2d_10 after conv_lstm2d_9.
  padded <- gsub("([0-9]+)", "000000000\\1", prefixes, useBytes = TRUE)
  padded <- gsub("0*([0-9]{9})", "\\1", padded, useBytes = TRUE)
  prefixes <- prefixes[order(padded, method = "radix")]
  if (length(unique(gsub("[0-9_]", "", prefixes, useBytes = TRUE))) > 1) {
    cli::cli_inform(c(
      "The layers are stacked in the order of their names: {.val {prefixes}}.",
      i = "For another order, pass the arrays as an unnamed list."
    ))
  }
  lapply(prefixes, function(prefix) stats::na.omit(match(paste0(prefix, keras_parts), keys)))
}

group_by_position <- function(arrays) {
  shapes <- unname(lapply(arrays, array_shape))
  groups <- list()
  for (i in seq_along(shapes)) {
    sizes <- Filter(function(size) is_keras_layer(shapes[seq(i, length.out = size)]), 3:2)
    if (length(sizes) > 0 && !i %in% unlist(groups)) {
      groups <- c(groups, list(seq(i, length.out = sizes[[1]])))
    }
  }
  groups
}

is_keras_layer <- function(shapes) {
  rank <- length(shapes[[1]])
  gates <- shapes[[1]][[rank]]
  expected <- list(shapes[[1]], replace(shapes[[1]], rank - 1, gates / 4), gates)[seq_along(shapes)]
  rank %in% 3:5 && length(shapes) > 1 && identical(lapply(shapes, as.double), lapply(expected, as.double))
}

keras_layer_rule <- paste(
  "A Keras layer must have a kernel (k, k, inputs, 4 * filters), a recurrent kernel (k, k, filters,",
  "4 * filters) and perhaps a bias"
)

# Without the entries that belong to no ConvLSTM layer, the result would be another model. Only a
# dense layer, which turns the stack's output into something else, can be left to the user.
check_other_entries <- function(arrays, keys, positions, call) {
  if (length(arrays) == 0) {
    return(invisible())
  }
  if (!is.null(keys) && all(grepl("(^|/)dense[^/]*/(kernel|bias)$", keys, useBytes = TRUE))) {
    return(cli::cli_inform("{.val {keys}} {?is/are} left out: apply the dense layer to the module's output."))
  }
  shapes <- lapply(arrays, array_shape)
  runs <- rle(vapply(shapes, shape_text, ""))
  kinds <- c(
    "batch norm" = any(grepl("moving_mean$", keys)) || any(runs$lengths >= 4),
    "Conv3D" = any(lengths(shapes) == 5),
    "Conv2D" = any(lengths(shapes) == 4)
  )
  keys <- paste(keys %||% paste("number", positions), vapply(shapes, shape_text, ""))
  abort_input(
    c(
      "Only ConvLSTM layers can be carried over, and {.arg weights} has other entries: {keys}.",
      i = if (any(kinds)) "They look like those of {names(which(kinds))}.",
      i = paste0(keras_layer_rule, "."),
      i = "Import each unbroken run of ConvLSTM layers by itself, and rebuild the rest with torch's own modules."
    ),
    call = call
  )
}

keras_layer <- function(parts, call) {
  shapes <- unname(lapply(parts, array_shape))
  if (!is_keras_layer(shapes)) {
    abort_input(paste0(keras_layer_rule, ", not {vapply(shapes, shape_text, '')}."), call = call)
  }
  rank <- length(shapes[[1]])
  gates <- shapes[[1]][[rank]]
  # Keras orders the gates i, f, g, o, and puts the channels last.
  rows <- as.vector(matrix(seq_len(gates), ncol = 4)[, c(1, 2, 4, 3)])
  by_channel <- lapply(parts[1:2], function(kernel) aperm(kernel, c(rank, seq_len(rank - 1))))
  joined <- matrix(c(by_channel[[1]], by_channel[[2]]), nrow = gates)[rows, ]
  dim(joined) <- c(gates, shapes[[1]][seq_len(rank - 2)], shapes[[1]][[rank - 1]] + gates / 4)
  layer <- list(weight = aperm(joined, c(1, rank, 1 + seq_len(rank - 2))))
  layer$bias <- if (length(parts) == 3) parts[[3]][rows]
  layer
}
