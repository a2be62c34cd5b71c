# The op in plain torch operations. Under jit_trace() sizes that R reads become constants, so nothing
# here reads the size of the batch or the grid, unless another one would then be an error.

plain_cell <- function(stack, x, state, call) {
  check_shapes(stack, x, "batch", list(state), call)
  check_types(stack, x, list(state), call)
  layer <- stack$layers[[1]]
  plain_step(x, state, layer$directions[[1]], layer$dilation, stack$circular)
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
    out <- plain_layer(stack$layers[[i]], x, if (length(states) > 0) states[[i]], lengths, stack$circular)
    if (stack$outputs == "all" || (stack$outputs == "last" && i == n_layers)) {
      outputs[[i]] <- out[[1]]
    }
    finals[[i]] <- out[2:3]
    x <- if (stack$dropout > 0 && i < n_layers) torch::nnf_dropout(out[[1]], stack$dropout) else out[[1]]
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

# list(y, h, c). The second direction's channels follow the first's, in these and in `state`.
plain_layer <- function(layer, x, state, lengths, circular) {
  run <- function(direction, state) {
    plain_direction(x, state, lengths, reverse = direction == 2, function(frame, state) {
      plain_step(frame, state, layer$directions[[direction]], layer$dilation, circular)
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
    c(3, 2, 2)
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
    ended <- torch::torch_tensor(t > lengths, device = x$device)$view_as(frame$flatten(start_dim = 2)$select(
      2,
      1
    ))
    ended <- ended$view(c(-1, rep(1, frame$dim() - 1)))
    new <- step(frame$masked_fill(ended, 0), state)
    y[[t]] <- new[[1]]$masked_fill(ended, 0)
    old <- if (length(state) > 0) state else lapply(new, torch::torch_zeros_like)
    state <- Map(function(was, now) torch::torch_where(ended, was$type_as(now), now), old, new)
  }
  c(list(torch::torch_stack(y, 2)), state)
}

plain_step <- function(x, state, parameters, dilation, circular) {
  per_channel <- function(channels, others) c(channels, rep(others, x$dim() - 2))
  if (length(state) == 0) {
    zeros <- torch::torch_zeros_like(x$narrow(2, 1, 1))
    state <- rep(list(zeros$expand(c(-1, per_channel(hidden_size(parameters$weight), -1)))), 2)
  }
  convolved <- plain_convolve(torch::torch_cat(list(x, state[[1]]), 2), parameters, dilation, circular)
  # The cell is a long sum, so it and the gates are float32 at the least.
  is_narrow <- convolved$element_size() < 4
  z <- (if (is_narrow) convolved$to(dtype = torch::torch_float32()) else convolved)$chunk(4, 2)
  gate <- function(index, cell) {
    if (is.null(parameters$peephole)) {
      return(z[[index]]$sigmoid())
    }
    (z[[index]] + parameters$peephole$select(1, index)$view(per_channel(-1, 1)) * cell)$sigmoid()
  }
  cell <- gate(2, state[[2]]) * state[[2]] + gate(1, state[[2]]) * z[[4]]$tanh()
  h <- gate(3, cell) * cell$tanh()
  list(if (is_narrow) h$type_as(convolved) else h, cell)
}

plain_convolve <- function(input, parameters, dilation, circular) {
  kernel <- parameters$weight$shape[-(1:2)]
  rank <- length(kernel)
  total <- dilation * (kernel - 1)
  before <- total %/% 2
  for (axis in seq_len(rank)) {
    if (circular[[axis]]) {
      input <- wrap_around(input, axis + 2, before[[axis]], total[[axis]] - before[[axis]])
    } else if (total[[axis]] %% 2 == 1) {
      input <- torch::nnf_pad(input, c(rep(0, 2 * (rank - axis) + 1), 1))
    }
  }
  convolve <- list(torch::nnf_conv1d, torch::nnf_conv2d, torch::nnf_conv3d)[[rank]]
  convolve(input, parameters$weight, parameters$bias, padding = before * !circular, dilation = dilation)
}

# The padding may be wider than the grid.
wrap_around <- function(input, dim, before, after) {
  turns <- ceiling(after / input$size(dim))
  tiled <- if (turns > 1) torch::torch_cat(rep(list(input), turns), dim) else input
  parts <- list(if (before > 0) tiled$slice(dim, -before), input, tiled$narrow(dim, 1, after))
  torch::torch_cat(Filter(is_tensor, parts), dim)
}
