# Extrapolates a step's memory from small trials, as
#   constant + batch * (a + b * length + c * length^2).

# A function of the input's shape that gives what measure_step() and measure_live() do, and `least` if asked.
trial_step_model <- function(model, example, objective, along, with_least, call = caller_env()) {
  if (!can_shrink(example, along)) {
    abort_input(
      c(
        "Input of shape {shape_text(example$shape)} has no dimension that trials can shrink.",
        i = "Name one of 16 or more in {.arg sequence_dim}, or run the whole step with {.fn mem_profile}."
      ),
      call = call
    )
  }
  device <- local_trials(model, call = call)
  extrapolate_trials(model, example, objective, along, device, call, function(batch, step) {
    live <- measure_live(objective, batch, device)
    probe <- function(room) probe_step(objective, batch, device, room)
    c(live, least = if (with_least) least_room(probe, live[["activations"]], live[["live"]], step[["peak"]]))
  })
}

shortest_varied_length <- 16

can_shrink <- function(example, along) {
  example$shape[[1]] >= 3 || (!is.na(along) && example$shape[[along]] >= shortest_varied_length)
}

# A function of the input's shape that gives what measure_step() does, and then the values of
# `measure_more(batch, step)`.
extrapolate_trials <- function(model, example, objective, along, device, call, measure_more) {
  full <- c(batch = example$shape[[1]], length = if (is.na(along)) 1 else example$shape[[along]])
  varies <- c(batch = TRUE, length = full[["length"]] >= shortest_varied_length)
  batch_at <- function(size) {
    example$make(replace(example$shape, c(1, along[!is.na(along)]), size[seq_len(1 + !is.na(along))]))
  }
  steps <- new.env(parent = emptyenv())
  step_at <- function(size) {
    rlang::env_cache(steps, paste(size, collapse = " "), measure_step(objective, batch_at(size), device))
  }
  peak_at <- function(size) {
    step <- or_out_of_memory(step_at(size))
    if (inherits(step, "error")) Inf else step[["peak"]]
  }

  # Large enough that what grows with the input dwarfs what does not, as far as there is room.
  enough <- max(2^26, min(4 * trainable_bytes(model$parameters), device$room / 2))
  sizes <- trial_sizes(grow_trial(full, varies, peak_at, enough), full, varies)
  results <- or_out_of_memory(t(apply(sizes, 1, function(size) {
    c(step_at(size), measure_more(batch_at(size), step_at(size)))
  })))
  if (inherits(results, "error")) {
    abort_no_room(results, device, call)
  }

  terms <- function(batch, length) {
    if (varies[["length"]]) cbind(1, batch, batch * length, batch * length^2) else cbind(1, batch * length)
  }
  tried <- terms(sizes[, 1], sizes[, 2])
  coefficients <- apply(results, 2, fit_growth, x = tried)
  if (varies[["length"]] && "least" %in% colnames(results)) {
    coefficients[, "least"] <- fit_least(results[, "least"], tried, coefficients[, "activations"])
  }
  function(shape) {
    pmax(drop(terms(shape[[1]], if (is.na(along)) 1 else shape[[along]]) %*% coefficients), 0)
  }
}

abort_no_room <- function(error, device, call) {
  abort_torchmem(
    "memory",
    c(
      "Even the smallest trial step does not fit on {device$name}.",
      i = "Remove what the failed loop left behind, such as its optimizer, or try the model on the CPU."
    ),
    parent = error,
    call = call,
    .envir = environment()
  )
}

# Doubles the length and then the batch, up to half the real input, until the peak is `enough`. A
# peak of Inf means that the trial does not fit.
grow_trial <- function(full, varies, peak_at, enough) {
  size <- c(batch = min(if (full[["batch"]] >= 8) 4 else 2, full[["batch"]]), length = full[["length"]])
  if (varies[["length"]]) {
    size[["length"]] <- 8
  }
  if (size[["batch"]] > 2 && is.infinite(peak_at(size))) {
    return(replace(size, "batch", 2))
  }
  for (dim in c(if (varies[["length"]]) "length", "batch")) {
    repeat {
      room <- floor(prod(full) / 2 / (prod(size) / size[[dim]]))
      larger <- replace(size, dim, min(2 * size[[dim]], full[[dim]], room))
      if (larger[[dim]] <= size[[dim]] || peak_at(size) >= enough || is.infinite(peak_at(larger))) {
        break
      }
      size <- larger
    }
  }
  size
}

# Rows of (batch, length), as many as there are terms: the largest, another batch, and two shorter lengths.
trial_sizes <- function(largest, full, varies) {
  batch <- largest[["batch"]]
  length <- largest[["length"]]
  other_batch <- if (batch > 1) c(batch %/% 2, length) else c(2, length %/% 2)
  rbind(largest, other_batch, if (varies[["length"]]) cbind(batch, round(length * c(0.5, 0.75))))
}

# Least squares, without a quadratic term that would bend the curve down.
fit_growth <- function(y, x) {
  coefficients <- stats::lm.fit(x, y)$coefficients
  if (ncol(x) == 4 && coefficients[[4]] < 0) c(stats::lm.fit(x[, 1:3], y)$coefficients, 0) else coefficients
}

# The least room is the highest of a step's moments, and each moment grows by a curve of its own. Where short
# trials peak at another moment than long ones (at the loss, say, and not in attention), one curve through them
# all bends far too much. That shows as more memory for a sample of length 0 than the activations have, which
# are those of a single moment. Then only the two longest trials count, by their excess over the activations:
# a parabola from zero goes through both, or a line if that would bend down.
fit_least <- function(y, x, activations) {
  coefficients <- fit_growth(y, x)
  batch <- x[1, 2]
  if (batch * (coefficients[[2]] - activations[[2]]) <= room_tolerance * y[[1]]) {
    return(coefficients)
  }
  longest <- x[c(1, 4), ]
  excess <- y[c(1, 4)] - drop(longest %*% activations)
  growth <- unname(solve(longest[, 3:4], excess))
  if (growth[[2]] < 0) {
    growth <- c(diff(excess) / diff(longest[, 3]), 0)
  }
  growth <- activations[3:4] + growth
  per_sample <- (y[[1]] - coefficients[[1]] - sum(growth * x[1, 3:4])) / batch
  c(coefficients[[1]], per_sample, growth)
}
