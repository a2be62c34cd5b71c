# Checks of a call of nn_convlstm() or of its cell.

# On every route ---------------------------------------------------------------------------------

# The parts of a state as a list, which is empty for zeros. `cell` is one of `cell_kinds`.
check_state <- function(state, cell, arg, call) {
  if (is.null(state)) {
    return(list())
  }
  is_bare <- length(cell$state) == 1
  parts <- if (is_bare) list(state) else state
  if (!is.list(parts) || length(parts) != length(cell$state) || !all(vapply(parts, is_tensor, TRUE))) {
    abort_input(
      paste(
        "{arg} must be {if (is_bare) 'the tensor '}{.code {state_text(cell)}}{if (!is_bare) ' of two tensors'},",
        "not {describe(state)} of length {length(state)}."
      ),
      call = call
    )
  }
  parts
}

# As in "list(h1, c1)".
state_text <- function(cell, layer = "") {
  parts <- paste0(cell$state, layer)
  if (length(parts) == 1) parts else paste0("list(", toString(parts), ")")
}

check_states <- function(state, cell, n_layers, call) {
  if (is.null(state)) {
    return(list())
  }
  is_flat <- is.list(state) && length(cell$state) > 1 && any(vapply(state, is_tensor, TRUE))
  if (!is.list(state) || length(state) != n_layers || is_flat) {
    abort_input(
      c(
        paste(
          "{.arg state} must have one {.code {state_text(cell)}} for",
          "{if (n_layers == 1) 'the one layer' else paste('each of the', n_layers, 'layers')},",
          "not {describe_states(state, is_flat)}."
        ),
        i = "Pass {.code {states_example(cell, n_layers)}}, as in the second element of an earlier result.",
        i = if (n_layers > 1) "{.code NULL} in a layer's place stands for zeros."
      ),
      call = call
    )
  }
  lapply(state, check_state, cell, "Each layer's state", call)
}

describe_states <- function(state, is_flat) {
  if (!is.list(state)) {
    describe(state)
  } else if (is_flat) {
    "a list of bare tensors"
  } else {
    paste("a list of length", length(state))
  }
}

states_example <- function(cell, n_layers) {
  first <- vapply(seq_len(min(n_layers, 2)), state_text, "", cell = cell)
  paste0("list(", toString(c(first, if (n_layers > 2) "...")), ")")
}

as_lengths <- function(lengths, call) {
  if (is_tensor(lengths)) {
    if (is_tracing()) {
      abort_input(
        c(
          "{.arg lengths} must be numbers under {.fn jit_trace}, not a tensor.",
          i = "The trace would keep this call's values, whatever tensor it was given later."
        ),
        call = call
      )
    }
    lengths <- with_native_errors(as.numeric(lengths$cpu()), call)
  }
  if (!is.null(lengths)) check_counts(lengths, call = call)
}

# The op reads its children's weights and never calls them, so it would ignore what else a
# replacement does. A checkpointed cell computes what a bare one does.
check_own_cell <- function(module, cell, call) {
  forward <- module_setting(module, ".bare_forward") %||% module_setting(module, "forward")
  if (!calls_method(forward, "cell_forward") || module_cell(module) != cell) {
    abort_input(
      c(
        paste0(
          "Each layer must be an {.fn ", cell_kinds[[cell]]$module, "_cell} ",
          "with its own forward method, but one is not."
        ),
        i = "The layers are never called, only read. For another kind of cell, loop over the steps yourself."
      ),
      call = call
    )
  }
}

check_own_conv <- function(conv, call) {
  spacing <- lapply(c("stride", "dilation", "groups"), module_setting, module = conv)
  if (!identical(module_setting(conv, "padding_mode"), "zeros") || any(unlist(spacing) != 1)) {
    abort_input(
      c(
        "A cell's {.field conv} must be a convolution with no stride, dilation, groups or padding mode.",
        i = "It only holds the weights. Use the cell's own {.arg stride}, {.arg dilation} and {.arg circular}."
      ),
      call = call
    )
  }
  if (is.null(module_field(conv, "weight"))) {
    abort_input("A cell's {.field conv} must have a {.field weight}, but has none.", call = call)
  }
  conv
}

# On the plain route, as the others check these in C++ ---------------------------------------------

check_shape <- function(tensor, name, sizes, call) {
  if (!identical(as.numeric(tensor$shape), as.numeric(sizes))) {
    abort_input("{name} must have shape {shape_text(sizes)}, not {shape_text(tensor$shape)}.", call = call)
  }
}

# `leading` names the dimensions of `x` that come before its channels.
check_shapes <- function(stack, x, leading, states, call) {
  weight <- stack$layers[[1]]$directions[[1]]$weight$shape
  shape <- x$shape
  rank <- length(weight) - 1 + length(leading)
  if (length(shape) != rank || any(shape == 0)) {
    abort_input(
      paste(
        "`x` must have {rank} dimensions, ({toString(leading)}, channel, grid...), and",
        "no empty one: its shape is {shape_text(shape)}."
      ),
      call = call
    )
  }
  channel <- length(leading) + 1
  check_shape(x, "`x`", replace(shape, channel, weight[[2]] - hidden_size(stack$layers[[1]])), call)
  grid <- shape[-seq_len(channel)]
  for (i in seq_along(stack$layers)) {
    layer <- stack$layers[[i]]
    if (any(stack$circular & grid %% layer$stride != 0)) {
      abort_input("Layer {i}'s stride must divide the axis that wraps around, in {shape_text(grid)}.", call = call)
    }
    grid <- ceiling(grid / layer$stride)
    sizes <- c(shape[[1]], length(layer$directions) * hidden_size(layer), grid)
    for (part in if (length(states) > 0) states[[i]]) {
      check_shape(part, paste0("Layer ", i, "'s state"), sizes, call)
    }
  }
}

check_lengths <- function(lengths, x, call) {
  if (!is.null(lengths) && (length(lengths) != x$size(1) || any(lengths > x$size(2)))) {
    abort_input(
      "`lengths` must have a value from 1 to {x$size(2)} for each of the {x$size(1)} samples, not {describe(lengths)}.",
      call = call
    )
  }
}

check_types <- function(stack, x, states, call) {
  weight <- stack$layers[[1]]$directions[[1]]$weight
  check_type(x, "`x`", weight, call)
  for (i in seq_along(states)) {
    for (part in seq_along(states[[i]])) {
      check_type(states[[i]][[part]], paste0("Layer ", i, "'s state"), weight, call, is_cell = part == 2)
    }
  }
}

# `tensor` must be able to meet `weight` in one operation. A 16-bit model's cell may be float32.
check_type <- function(tensor, name, weight, call, is_cell = FALSE) {
  if (tensor$is_sparse() || tensor$is_sparse_csr()) {
    abort_input("{name} must be a dense tensor, not a sparse one.", call = call)
  }
  if (tensor$device != weight$device) {
    abort_input(
      "{name} must be on the model's device, {weight$device$type}, not on {tensor$device$type}.",
      call = call
    )
  }
  if (tensor$dtype == weight$dtype) {
    return(invisible())
  }
  narrow <- tensor$is_floating_point() && max(tensor$element_size(), weight$element_size()) <= 4
  if (!narrow || !((is_cell && tensor$element_size() == 4) || is_autocasting(weight$device$type))) {
    abort_input(
      "{name} must have the model's dtype, {as.character(weight$dtype)}, not {as.character(tensor$dtype)}.",
      call = call
    )
  }
}
