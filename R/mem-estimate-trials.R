# Extrapolates a step's memory from small trials: along a line in the batch, and along a line or a parabola in
# one more dimension. That is the length of a sequence, or the longer side of a large image.

shortest_varied_length <- 16

# Most networks for images take any side that is a multiple of this.
image_stride <- 32

# The dimension that trials may shrink beside the batch, or NA. Small images in a large batch stay whole.
shrinkable_dim <- function(shape, along) {
  if (!is.na(along) && shape[[along]] >= shortest_varied_length) {
    return(along)
  }
  sides <- shape[-(1:2)]
  is_large <- max(0, sides) >= 96 && (shape[[1]] < 8 || prod(sides) > 256^2)
  if (is_large) 2 + which.max(sides) else NA
}

can_shrink <- function(example, along) {
  example$shape[[1]] >= 3 || !is.na(shrinkable_dim(example$shape, along))
}

# A function of the input's shape that gives the values of `measure(batch)`.
extrapolate_trials <- function(model, example, objective, along, device, call, measure) {
  trials <- plan_trials(model, example, objective, along, device, call)
  values <- run_trials(trials, function(size, ...) measure(trials$batch_at(size)))
  function(shape) pmax(apply(values, 2, extrapolate, trials, shape, curved = !trials$is_image), 0)
}

# The trials to run: `sizes` has rows of (batch, length). Those at the main batch come first, shortest first,
# and one at another batch may follow. `dim` is the dimension that the length stands for.
plan_trials <- function(model, example, objective, along, device, call) {
  # Large enough that what grows with the input dwarfs what does not, as far as there is room.
  enough <- max(2^26, min(4 * trainable_bytes(model$parameters), device$room / 2))
  failure <- NULL
  plan_along <- function(dim, lengths) {
    batch_at <- function(size) example$make(shape_at(example$shape, dim, size))
    steps <- new.env(parent = emptyenv())
    step_at <- function(size) {
      rlang::env_cache(steps, paste(size, collapse = " "), measure_step(objective, batch_at(size), device))
    }
    peak_at <- function(size) {
      step <- or_out_of_memory(step_at(size))
      if (inherits(step, "error")) Inf else step[["peak"]]
    }
    full <- c(example$shape[[1]], if (is.na(dim)) 1 else example$shape[[dim]])
    # A model that refuses short input says so before the larger trials have run.
    if (length(lengths) > 1) {
      peak_at(c(min(full[[1]], 2), lengths[[1]] / 3))
    }
    largest <- grow_trial(full, lengths, peak_at, enough)
    sizes <- cbind(largest[[1]], c(if (length(lengths) > 1) shorter_lengths(largest[[2]]), largest[[2]]))
    trials <- list(
      sizes = sizes,
      dim = dim,
      is_image = !identical(dim, along),
      weights = tensor_bytes(model$parameters),
      batch_at = batch_at,
      step_at = step_at,
      refuse = function(error) abort_no_room(error, device, call, failure)
    )
    run_trials(trials, function(size, ...) step_at(size))
    # Batch norm may refuse a single sample.
    runs <- function(size) tryCatch(is.finite(peak_at(size)), error = function(error) FALSE)
    trials$sizes <- rbind(sizes, Find(runs, other_batches(sizes)))
    trials
  }

  dim <- shrinkable_dim(example$shape, along)
  lengths <- if (!is.na(dim)) trial_lengths(example$shape[[dim]], if (identical(dim, along)) 2 else image_stride)
  while (length(lengths) > 1) {
    trials <- tryCatch(plan_along(dim, lengths), error = identity)
    if (inherits(trials, "torchmem_error_memory")) {
      stop(trials)
    }
    if (!inherits(trials, "error")) {
      return(trials)
    }
    failure <- trials
    lengths <- lengths[-1]
  }
  # The model takes no other size, or fails for a reason that this run will give. A sequence that is too short to
  # vary counts as proportional to its length.
  dim <- if (!identical(dim, along)) along else NA
  plan_along(dim, if (is.na(dim)) 1 else example$shape[[dim]])
}

shape_at <- function(shape, dim, size) {
  replace(shape, c(1, dim[!is.na(dim)]), size[seq_len(1 + !is.na(dim))])
}

# A matrix with a row of `measure(size, row)` for each trial.
run_trials <- function(trials, measure) {
  rows <- or_out_of_memory(lapply(seq_len(nrow(trials$sizes)), function(row) measure(trials$sizes[row, ], row)))
  if (inherits(rows, "error")) {
    trials$refuse(rows)
  }
  do.call(rbind, rows)
}

abort_no_room <- function(error, device, call, smaller = NULL) {
  abort_torchmem(
    "memory",
    c(
      "Even the smallest trial step that the model takes does not fit on {device$name}.",
      x = if (!is.null(smaller)) "A smaller one failed: {sub('\\n.*', '', conditionMessage(smaller))}",
      i = "Remove what a failed loop left behind, such as its optimizer, or try the model on the CPU."
    ),
    parent = error,
    call = call,
    .envir = environment()
  )
}

power_of_two_below <- function(x) 2^floor(log2(x))

# The lengths that the largest trial may have, rising. They are three times a power of two, so that the shorter
# trials suit strides and pooling too, and last the real one.
trial_lengths <- function(full, unit) {
  lengths <- 3 * min(unit, power_of_two_below(full / 6)) * 2^(0:log2(full))
  c(lengths[lengths < full], full)
}

shorter_lengths <- function(length) power_of_two_below(length / 3) * 1:2

# Takes the next of `lengths`, and then doubles the batch, up to half the real input, until the peak is `enough`.
# A peak of Inf means that the trial does not fit.
grow_trial <- function(full, lengths, peak_at, enough) {
  size <- c(min(if (full[[1]] >= 8) 4 else 2, full[[1]]), lengths[[1]])
  if (size[[1]] > 2 && is.infinite(peak_at(size))) {
    return(c(2, size[[2]]))
  }
  grows_to <- function(larger) {
    any(larger > size) && prod(larger) <= prod(full) / 2 && peak_at(size) < enough && is.finite(peak_at(larger))
  }
  for (length in lengths[-1]) {
    if (!grows_to(c(size[[1]], length))) {
      break
    }
    size[[2]] <- length
  }
  repeat {
    larger <- c(min(2 * size[[1]], full[[1]], floor(prod(full) / 2 / size[[2]])), size[[2]])
    if (!grows_to(larger)) {
      return(size)
    }
    size <- larger
  }
}

# The trials that could tell what does not grow with the batch, best first.
other_batches <- function(sizes) {
  largest <- sizes[nrow(sizes), ]
  smaller <- if (largest[[1]] > 1) list(c(largest[[1]] %/% 2, largest[[2]]))
  c(smaller, list(c(largest[[1]] + 1, sizes[max(nrow(sizes) - 1, 1), 2])))
}

# The value for input of this shape, from one value for each trial. A parabola that would bend down is a line.
extrapolate <- function(values, trials, shape, curved = FALSE, constant = batch_constant(values, trials)) {
  batch <- trials$sizes[1, 1]
  x <- trials$sizes[trials$sizes[, 1] == batch, 2]
  y <- values[seq_along(x)] - constant
  length <- if (is.na(trials$dim)) 1 else shape[[trials$dim]]
  at_length <- if (length(x) == 1) {
    y * length / x
  } else {
    slopes <- diff(y) / diff(x)
    bend <- if (curved) max(diff(slopes) / (x[[3]] - x[[1]]), 0) else 0
    y[[3]] + (length - x[[3]]) * (slopes[[2]] + bend * (length - x[[2]]))
  }
  unname(constant + max(at_length, 0) * shape[[1]] / batch)
}

# The part of the values that does not grow with the batch.
batch_constant <- function(values, trials) {
  sizes <- trials$sizes
  other <- nrow(sizes)
  if (sizes[other, 1] == sizes[1, 1]) {
    return(0)
  }
  rows <- c(match(sizes[other, 2], sizes[, 2]), other)
  constant <- values[[other]] - sizes[other, 1] * diff(values[rows]) / diff(sizes[rows, 1])
  # A convolution may take more room for one sample than for two. Then only a weight's gradient and a copy of
  # that weight are believed.
  unname(min(constant, values[rows], if (sizes[1, 1] == 1) 2 * trials$weights))
}
