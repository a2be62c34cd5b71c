# Turns a user's arrays into inputs and targets, and measures them.

# list(x, y): views of (sample, time, channel, height, width), with one time step in y.
training_views <- function(x, y, layout, window, call = caller_env()) {
  inputs <- new_view(x, layout)
  targets <- if (is.null(y)) inputs else target_view(y, inputs, layout, call)
  steps <- inputs$sizes[["time"]]
  if ("sample" %in% layout) {
    if (!is.null(window)) {
      abort_input("{.arg window} is for one long series, but {.arg x} already has samples.", call = call)
    }
    if (!is.null(y)) {
      return(list(x = inputs, y = targets))
    }
    if (steps < 2) {
      abort_input(
        "Without {.arg y}, {.arg x} must have at least 2 time steps, as the last is the target, not 1.",
        call = call
      )
    }
    return(list(x = narrow_view(inputs, "time", 1, steps - 1), y = narrow_view(targets, "time", steps, 1)))
  }
  if (is.null(window) || window >= steps) {
    abort_input(
      c(
        paste(
          "{.arg x} is one series of {steps} step{?s}, so {.arg window} must be a",
          "smaller number, not {describe(window)}."
        ),
        i = "It is the number of frames from which the next is predicted."
      ),
      call = call
    )
  }
  list(
    x = slide_view(narrow_view(inputs, "time", 1, window), steps - window),
    y = slide_view(narrow_view(targets, "time", window + 1, 1), steps - window)
  )
}

target_view <- function(y, inputs, layout, call) {
  has_samples <- "sample" %in% layout
  if (has_samples && length(dim(y)) == length(layout) - 1) {
    layout <- setdiff(layout, "time")
  }
  expected <- replace(inputs$sizes, "time", if (has_samples) 1 else inputs$sizes[["time"]])[layout]
  free <- layout == "channel"
  if (length(dim(y)) != length(layout) || any((dim(y) != expected)[!free])) {
    abort_input(
      paste(
        "{.arg y} must have shape {shape_text(replace(expected, free, 'any'))}, for",
        "{shape_text(layout)}, not {shape_text(dim(y))}."
      ),
      call = call
    )
  }
  new_view(y, layout)
}

# The last samples are held out, so a series is split in time order. Rows count from zero.
split_rows <- function(samples, validation, call = caller_env()) {
  held_out <- if (validation > 0) max(round(samples * validation), 1) else 0
  if (held_out >= samples) {
    abort_input(
      "{.arg validation} must leave some of the {samples} sample{?s} for training, not none.",
      call = call
    )
  }
  list(train = seq_len(samples - held_out) - 1, validation = samples - held_out + seq_len(held_out) - 1)
}

# Folds `combine(result, frames)` over the distinct frames of some rows, a bounded piece at a time.
# `frames` is (frame, channel, height, width).
fold_frames <- function(view, rows, combine, result = NULL) {
  view <- narrow_view(view, "sample", rows[[1]] + 1, length(rows))
  if (view$strides[["sample"]] == view$strides[["time"]]) {
    view$sizes[1:2] <- c(sum(view$sizes[1:2]) - 1, 1)
  }
  piece <- max(2^16 %/% prod(view$sizes[-1]), 1)
  for (first in seq(1, view$sizes[["sample"]], by = piece)) {
    frames <- view_values(narrow_view(view, "sample", first, min(piece, view$sizes[["sample"]] - first + 1)))
    dim(frames) <- c(prod(dim(frames)[1:2]), dim(frames)[3:5])
    result <- combine(result, frames)
  }
  result
}

no_scaling <- function(channels) {
  list(centre = rep(0, channels), scale = rep(1, channels))
}

# Each channel's mean and standard deviation.
measure_scaling <- function(view, rows) {
  mean_of <- function(transform) {
    sums <- fold_frames(view, rows, result = 0, function(sums, frames) {
      values <- transform(frames)
      sums + rbind(apply(values, 2, sum, na.rm = TRUE), apply(!is.na(values), 2, sum))
    })
    sums[1, ] / pmax(sums[2, ], 1)
  }
  centre <- mean_of(identity)
  scale <- sqrt(mean_of(function(frames) sweep(frames, 2, centre)^2))
  list(centre = centre, scale = ifelse(scale > 1e-12 * abs(centre), scale, 1))
}

# The targets' range, and the cells that have a value in none of them.
measure_targets <- function(view, rows) {
  fold_frames(view, rows, result = list(range = c(Inf, -Inf), never_seen = TRUE), function(seen, frames) {
    list(
      range = c(min(seen$range[[1]], frames, na.rm = TRUE), max(seen$range[[2]], frames, na.rm = TRUE)),
      never_seen = seen$never_seen & colSums(!is.na(frames)) == 0
    )
  })
}

check_targets <- function(targets, part, call) {
  if (all(targets$never_seen)) {
    abort_input("The {part} targets must have some values, but all are NA.", call = call)
  }
  targets
}

# Refuses targets that the model could never reach.
check_reachable <- function(range, scaling, head, loss, call) {
  shown <- paste(signif(range, 4), collapse = " to ") # nolint: object_usage_linter.
  if (loss == "cross_entropy" && (range[[1]] < 0 || range[[2]] > 1)) {
    abort_input("Cross-entropy needs targets from 0 to 1, not from {shown}.", call = call)
  }
  if (!head && (any(abs(range) > 1) || any(scaling$scale != 1) || loss == "cross_entropy")) {
    abort_input(
      c(
        paste(
          "Without a head the forecast is an LSTM's {.code h}, which lies between -1",
          "and 1, so it cannot learn these targets."
        ),
        i = "They range from {shown}.",
        i = "Use {.code scale = TRUE} with {.code head = TRUE}."
      ),
      call = call
    )
  }
}

# What a fit must remember of its data. `old` is that of a fit that is being resumed.
describe_data <- function(views, rows, scale, head, loss, old, call = caller_env()) {
  targets <- check_targets(measure_targets(views$y, rows$train), "training", call)
  if (length(rows$validation) > 0) {
    held_out <- check_targets(measure_targets(views$y, rows$validation), "validation", call)
    targets$range <- range(targets$range, held_out$range)
    targets$never_seen <- targets$never_seen & held_out$never_seen
  }
  scaling <- function(view, wanted) {
    if (wanted) measure_scaling(view, rows$train) else no_scaling(view$sizes[["channel"]])
  }
  data <- list(
    x_scaling = old$x_scaling %||% scaling(views$x, scale),
    y_scaling = old$y_scaling %||% scaling(views$y, scale && loss != "cross_entropy"),
    never_seen = if (any(targets$never_seen)) targets$never_seen,
    steps = views$x$sizes[["time"]]
  )
  check_reachable(targets$range, data$y_scaling, head, loss, call)
  largest <- max(largest_magnitude(views$x$data), abs(targets$range))
  if (is.null(old) && !scale && largest > 50) {
    cli::cli_warn(
      c(
        "The data reach {signif(largest, 3)}, which saturates the gates and makes learning very slow.",
        i = "Use {.code scale = TRUE}."
      ),
      class = "torchmem_warning_unscaled"
    )
  }
  data
}
