# Extrapolates a step's memory from small trials, as
#   constant + batch * (a + b * length + c * length^2).

# A function of the input's shape that gives c(peak, garbage, activations).
trial_step_model <- function(model, example, objective, along, call = caller_env()) {
  full <- c(batch = example$shape[[1]], length = if (is.na(along)) 1 else example$shape[[along]])
  varies <- c(batch = TRUE, length = full[["length"]] >= 16)
  if (full[["batch"]] < 3 && !varies[["length"]]) {
    abort_input(
      c(
        "Input of shape {shape_text(example$shape)} has no dimension that trials can shrink.",
        i = "Name one of 16 or more in {.arg sequence_dim}, or run the whole step with {.fn mem_profile}."
      ),
      call = call
    )
  }
  device <- local_trials(model)
  shape_at <- function(size) {
    replace(example$shape, c(1, along[!is.na(along)]), size[seq_len(1 + !is.na(along))])
  }
  measure <- function(size, ...) measure_step(objective, example$make(shape_at(size)), device, ...)

  # Large enough that what grows with the input dwarfs what does not.
  enough <- max(2^26, 4 * trainable_bytes(model$parameters))
  largest <- grow_trial(full, varies, function(size) measure(size)[["peak"]] >= enough)
  sizes <- trial_sizes(largest, full, varies)
  results <- t(apply(sizes, 1, function(size) {
    c(measure(size), activations = measure(size, activations = TRUE))
  }))

  terms <- function(batch, length) {
    if (varies[["length"]]) cbind(1, batch, batch * length, batch * length^2) else cbind(1, batch * length)
  }
  coefficients <- apply(results, 2, fit_growth, x = terms(sizes[, 1], sizes[, 2]))
  function(shape) {
    pmax(drop(terms(shape[[1]], if (is.na(along)) 1 else shape[[along]]) %*% coefficients), 0)
  }
}

# Doubles the length and then the batch, up to half the real input, until `is_enough`.
grow_trial <- function(full, varies, is_enough) {
  size <- c(batch = min(if (full[["batch"]] >= 8) 4 else 2, full[["batch"]]), length = full[["length"]])
  if (varies[["length"]]) {
    size[["length"]] <- 8
  }
  for (dim in c(if (varies[["length"]]) "length", "batch")) {
    repeat {
      room <- floor(prod(full) / 2 / (prod(size) / size[[dim]]))
      larger <- min(2 * size[[dim]], full[[dim]], room)
      if (larger <= size[[dim]] || is_enough(size)) {
        break
      }
      size[[dim]] <- larger
    }
  }
  size
}

# Rows of (batch, length), as many as there are terms.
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
