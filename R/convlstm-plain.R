# The op in plain torch operations, for the portable build. It takes what native_convlstm() takes.

check_plain_tensor <- function(tensor, name, sizes, weight, call) {
  if (!identical(as.numeric(tensor$shape), as.numeric(sizes))) {
    abort_input("{name} must have shape {shape_text(sizes)}, not {shape_text(tensor$shape)}.", call = call)
  }
  if (tensor$device != weight$device) {
    abort_input(
      "{name} must be on the model's device, {weight$device$type}, not on {tensor$device$type}.",
      call = call
    )
  }
  # Autocast may mix the narrower types, and nothing in R torch says whether it is on.
  is_double <- c(tensor$dtype == torch::torch_float64(), weight$dtype == torch::torch_float64())
  if (!tensor$is_floating_point() || is_double[[1]] != is_double[[2]]) {
    abort_input(
      "{name} must have the model's dtype, {as.character(weight$dtype)}, not {as.character(tensor$dtype)}.",
      call = call
    )
  }
}

# `leading` names the dimensions of `x` that come before its channels.
check_plain_call <- function(stack, x, leading, states, call) {
  weight <- stack$layers[[1]]$directions[[1]]$weight
  rank <- weight$dim() - 1 + length(leading)
  if (x$dim() != rank || any(x$shape == 0)) {
    abort_input(
      paste(
        "`x` must have {rank} dimensions, ({toString(leading)}, channel, grid...), and",
        "no empty one: its shape is {shape_text(x$shape)}."
      ),
      call = call
    )
  }
  channel <- length(leading) + 1
  check_plain_tensor(x, "`x`", replace(x$shape, channel, weight$size(2) - weight$size(1) / 4), weight, call)
  for (i in seq_along(states)) {
    directions <- stack$layers[[i]]$directions
    sizes <- c(x$size(1), length(directions) * directions[[1]]$weight$size(1) / 4, x$shape[-seq_len(channel)])
    for (part in states[[i]]) {
      check_plain_tensor(part, paste0("Layer ", i, "'s state"), sizes, weight, call)
    }
  }
}

plain_convolve <- function(input, parameters, dilation, circular) {
  kernel <- parameters$weight$shape[-(1:2)]
  rank <- length(kernel)
  dilation <- dilation %||% rep(1, rank)
  circular <- circular %||% rep(FALSE, rank)
  total <- dilation * (kernel - 1)
  before <- total %/% 2
  for (axis in seq_len(rank)) {
    if (circular[[axis]]) {
      size <- input$size(axis + 2)
      cells <- (seq_len(size + total[[axis]]) - 1 - before[[axis]]) %% size + 1
      input <- input$index_select(axis + 2, torch::torch_tensor(as.integer(cells), device = input$device))
    } else if (total[[axis]] %% 2 == 1) {
      input <- torch::nnf_pad(input, c(rep(0, 2 * (rank - axis) + 1), 1))
    }
  }
  convolve <- list(torch::nnf_conv1d, torch::nnf_conv2d, torch::nnf_conv3d)[[rank]]
  convolve(input, parameters$weight, parameters$bias, padding = before * !circular, dilation = dilation)
}

plain_step <- function(x, state, parameters, dilation, circular) {
  if (length(state) == 0) {
    sizes <- replace(x$shape, 2, parameters$weight$size(1) / 4)
    state <- rep(list(torch::torch_zeros(sizes, dtype = x$dtype, device = x$device)), 2)
  }
  z <- plain_convolve(torch::torch_cat(list(x, state[[1]]), 2), parameters, dilation, circular)$chunk(4, 2)
  gate <- function(index, cell) {
    if (is.null(parameters$peephole)) {
      return(z[[index]]$sigmoid())
    }
    (z[[index]] + parameters$peephole[index, ]$view(c(-1, rep(1, x$dim() - 2))) * cell)$sigmoid()
  }
  cell <- gate(2, state[[2]]) * state[[2]] + gate(1, state[[2]]) * z[[4]]$tanh()
  list(gate(3, cell) * cell$tanh(), cell)
}

# Runs one direction through `steps`, leaving the state of a sample alone past its length.
plain_direction <- function(x, state, steps, lengths, step_function) {
  y <- vector("list", length(steps))
  for (t in steps) {
    frame <- x$select(2, t)
    if (all(t <= lengths)) {
      state <- step_function(frame, state)
      y[[t]] <- state[[1]]
      next
    }
    ended <- torch::torch_tensor(t > lengths, device = x$device)$view(c(-1, rep(1, frame$dim() - 1)))
    new <- step_function(frame$masked_fill(ended, 0), state)
    y[[t]] <- new[[1]]$masked_fill(ended, 0)
    old <- if (length(state) > 0) state else lapply(new, torch::torch_zeros_like)
    state <- Map(function(was, now) torch::torch_where(ended, was, now), old, new)
  }
  c(list(torch::torch_stack(y, 2)), state)
}

plain_layer <- function(layer, x, state, lengths, circular) {
  count <- length(layer$directions)
  runs <- lapply(seq_len(count), function(direction) {
    steps <- seq_len(x$size(2))
    plain_direction(
      x,
      lapply(state, function(both) both$chunk(count, 2)[[direction]]),
      if (direction == 1) steps else rev(steps),
      lengths,
      function(frame, state) {
        plain_step(frame, state, layer$directions[[direction]], layer$dilation, circular)
      }
    )
  })
  if (count == 1) {
    return(runs[[1]])
  }
  Map(
    function(forward, reverse, dim) torch::torch_cat(list(forward, reverse), dim),
    runs[[1]],
    runs[[2]],
    c(3, 2, 2)
  )
}

plain_convlstm <- function(stack, x, states, lengths, call) {
  check_plain_call(stack, x, c("batch", "time"), states, call)
  if (!is.null(lengths) && (length(lengths) != x$size(1) || any(lengths > x$size(2)))) {
    abort_input(
      "`lengths` must have a value from 1 to {x$size(2)} for each of the {x$size(1)} samples, not {describe(lengths)}.",
      call = call
    )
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

plain_cell <- function(stack, x, state, call) {
  check_plain_call(stack, x, "batch", list(state), call)
  layer <- stack$layers[[1]]
  plain_step(x, state, layer$directions[[1]], layer$dilation, stack$circular)
}
