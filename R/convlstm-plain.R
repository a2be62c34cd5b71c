# The op in plain torch operations. Under jit_trace() sizes that R reads become constants, so nothing
# here reads the size of the batch or the grid, unless another one would then be an error.

plain_cell <- function(stack, x, state, call) {
  check_shapes(stack, x, "batch", list(state), call)
  check_types(stack, x, list(state), call)
  layer <- stack$layers[[1]]
  plain_step(x, state, layer, layer$directions[[1]], stack$circular, identity)
}

plain_convlstm <- function(stack, x, states, lengths, call) {
  check_shapes(stack, x, c("batch", "time"), states, call)
  check_types(stack, x, states, call)
  check_lengths(lengths, x, call)
  if (stack$memory == "recompute" && needs_gradients(call_tensors(stack, x, states))) {
    warn_no_recomputation()
  }
  n_layers <- length(stack$layers)
  outputs <- finals <- vector("list", n_layers)
  for (i in seq_len(n_layers)) {
    out <- plain_layer(stack$layers[[i]], x, if (length(states) > 0) states[[i]], lengths, stack)
    if (stack$outputs == "all" || (stack$outputs == "last" && i == n_layers)) {
      outputs[[i]] <- out[[1]]
    }
    finals[[i]] <- out[-1]
    share <- if (i < n_layers) stack$dropout[["dropout"]] else 0
    x <- if (share > 0) torch::nnf_dropout(out[[1]], share) else out[[1]]
  }
  list(outputs, finals)
}

needs_gradients <- function(tensors) {
  any(vapply(tensors, function(tensor) tensor$requires_grad, TRUE)) && is_grad_enabled()
}

why_plain <- function() {
  if (is_tracing()) {
    "a trace can hold no others"
  } else {
    the$build$unbound %||% "the portable build fuses only what its own kernels take"
  }
}

warn_no_recomputation <- function(why = why_plain()) {
  cli::cli_warn(
    c(
      '{.code memory = "recompute"} has no effect on plain torch operations, which keep every step.',
      i = "This call runs on them because {why}."
    ),
    class = "torchmem_warning_build",
    .frequency = "once",
    .frequency_id = "torchmem_no_recomputation"
  )
}

# A function that drops this share of a frame's values, and the same ones at every call.
new_mask <- function(share) {
  kept <- rlang::env() # nolint: object_usage_linter.
  function(frame) {
    if (share == 0) {
      return(frame)
    }
    kept$mask <- kept$mask %||% torch::nnf_dropout(torch::torch_ones_like(frame$contiguous()), share)
    frame * kept$mask
  }
}

# y, and then the parts of the final state. The second direction's channels follow the first's, in these and in `state`.
plain_layer <- function(layer, x, state, lengths, stack) {
  run <- function(direction, state) {
    mask_x <- new_mask(stack$dropout[["input_dropout"]])
    mask_h <- new_mask(stack$dropout[["recurrent_dropout"]])
    plain_direction(x, state, lengths, reverse = direction == 2, function(frame, state) {
      plain_step(mask_x(frame), state, layer, layer$directions[[direction]], stack$circular, mask_h)
    })
  }
  if (length(layer$directions) == 1) {
    return(run(1, state))
  }
  halves <- lapply(state, function(both) both$chunk(2, 2))
  runs <- lapply(1:2, function(direction) run(direction, lapply(halves, `[[`, direction)))
  Map(
    function(forward, reverse, dim) torch::torch_cat(list(forward, reverse), dim),
    runs[[1]],
    runs[[2]],
    c(3, rep(2, length(runs[[1]]) - 1))
  )
}

# Runs one direction, leaving the state of a sample alone past its length.
plain_direction <- function(x, state, lengths, reverse, step) {
  frames <- x$unbind(2)
  y <- vector("list", length(frames))
  for (t in if (reverse) rev(seq_along(frames)) else seq_along(frames)) {
    frame <- frames[[t]]
    if (all(t <= lengths)) {
      state <- step(frame, state)
      y[[t]] <- state[[1]]
      next
    }
    ended <- traceable_tensor(t > lengths, x$device)$view_as(frame$flatten(start_dim = 2)$select(2, 1))
    ended <- ended$view(c(-1, rep(1, frame$dim() - 1)))
    new <- step(frame$masked_fill(ended, 0), state)
    y[[t]] <- new[[1]]$masked_fill(ended, 0)
    old <- if (length(state) > 0) state else lapply(new, torch::torch_zeros_like)
    state <- Map(function(was, now) torch::torch_where(ended, was$type_as(now), now), old, new)
  }
  c(list(torch::torch_stack(y, 2)), state)
}

plain_step <- function(x, state, layer, parameters, circular, mask_h) {
  cell <- cell_of(layer)
  hidden <- hidden_size(layer)
  weights <- parameters$weight$split_with_sizes(c(parameters$weight$size(2) - hidden, hidden), 2)
  from_x <- plain_convolve(x, weights[[1]], layer$stride, layer$dilation, circular)
  if (length(state) == 0) {
    state <- rep(list(torch::torch_zeros_like(from_x$narrow(2, 1, hidden))), length(cell$state))
  }
  from_h <- plain_convolve(mask_h(state[[1]]), weights[[2]], 1, layer$dilation, circular)

  # The state is a long sum, so it and the gates are float32 at the least.
  is_narrow <- from_x$element_size() < 4
  by_gate <- function(sums) (if (is_narrow) sums$to(dtype = torch::torch_float32()) else sums)$chunk(cell$gates, 2)
  row_of <- function(values, index) values$view(c(-1, hidden, rep(1, x$dim() - 2)))$select(1, index)
  parts <- list(
    gate = gate_activations[[layer$recurrent_activation]],
    activate = activations[[layer$activation]],
    add_bias = function(z, index) if (is.null(parameters$bias)) z else z + row_of(parameters$bias, index),
    add_peephole = function(z, index, seen) {
      if (is.null(parameters$peephole)) z else z + row_of(parameters$peephole, index) * seen
    }
  )
  state <- cell$step(by_gate(from_x), by_gate(from_h), state, parts)
  if (is_narrow) replace(state, 1, list(state[[1]]$type_as(from_x))) else state
}

plain_convolve <- function(input, weight, stride, dilation, circular) {
  kernel <- weight$shape[-(1:2)]
  rank <- length(kernel)
  total <- dilation * (kernel - 1)
  for (axis in which(stride > 1)) {
    # The padding depends on this size, so the split makes a trace refuse any other.
    size <- input$size(axis + 2)
    input <- input$split_with_sizes(size, axis + 2)[[1]]
    total[[axis]] <- max(kernel[[axis]] - 1 - (size - 1) %% stride[[axis]], 0)
  }
  before <- total %/% 2
  for (axis in seq_len(rank)) {
    if (circular[[axis]]) {
      input <- wrap_around(input, axis + 2, before[[axis]], total[[axis]] - before[[axis]])
    } else if (total[[axis]] %% 2 == 1) {
      input <- torch::nnf_pad(input, c(rep(0, 2 * (rank - axis) + 1), 1))
    }
  }
  convolve <- list(torch::nnf_conv1d, torch::nnf_conv2d, torch::nnf_conv3d)[[rank]]
  convolve(input, weight, stride = stride, padding = before * !circular, dilation = dilation)
}

# The padding may be wider than the grid.
wrap_around <- function(input, dim, before, after) {
  turns <- ceiling(after / input$size(dim))
  tiled <- if (turns > 1) torch::torch_cat(rep(list(input), turns), dim) else input
  parts <- list(if (before > 0) tiled$slice(dim, -before), input, tiled$narrow(dim, 1, after))
  torch::torch_cat(Filter(is_tensor, parts), dim)
}
