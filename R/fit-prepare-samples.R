# Cuts frames into samples, and measures what a fit must remember of them.

# Where the training samples lie. Without `y`, the targets of a sample are its last frames.
training_span <- function(x, y, window, horizon, call = caller_env()) {
  steps <- frame_count(x)
  if (is_series(x)) {
    horizon <- horizon %||% 1
    window <- window %||% default_window(steps, horizon, y)
    if (window + horizon > steps) {
      abort_input(
        c(
          "{.arg x} is one series of {steps} step{?s}, so {.arg window} must be a smaller number, not {window}.",
          i = "It is the number of frames from which the next is predicted.",
          i = if (horizon > 1) "It must leave {horizon} more for the {.arg horizon}."
        ),
        call = call
      )
    }
    return(new_span(window, horizon, steps - window - horizon + 1, TRUE))
  }
  if (!is.null(window)) {
    abort_input("{.arg window} is for one long series, but {.arg x} already has samples.", call = call)
  }
  if (!is.null(y)) {
    if (frame_count(y) != (horizon %||% frame_count(y))) {
      abort_input(
        "{.arg y} must have a frame for each of the {horizon} lead{?s}, not {frame_count(y)}.",
        call = call
      )
    }
    return(new_span(steps, frame_count(y), x$view$sizes[["sample"]], FALSE))
  }
  horizon <- horizon %||% 1
  if (steps <= horizon) {
    abort_input(
      paste(
        "Without {.arg y}, {.arg x} must have at least {horizon + 1} time steps, as the last",
        "{if (horizon == 1) 'is the target' else paste(horizon, 'are the targets')}, not {steps}."
      ),
      call = call
    )
  }
  new_span(steps - horizon, horizon, x$view$sizes[["sample"]], FALSE)
}

# The number of time steps that a span's samples cover, targets included.
span_steps <- function(span) {
  span$window + span$horizon + if (span$is_series) span$count - 1 else 0
}

# The targets of each sample, from a view of `x`, or of `y` if it is given.
target_view <- function(view, span, has_y) {
  span_view(view, span, if (has_y && !span$is_series) 0 else span$window, span$horizon)
}

# The last samples are held out, so a series is split in time order. Windows whose targets would reach
# into the held-out ones are in neither part. Rows count from zero.
split_rows <- function(span, share, arg, call) {
  held_out <- if (share > 0) max(round(span$count * share), 1) else 0
  training <- span$count - held_out - if (held_out > 0 && span$is_series) span$horizon - 1 else 0
  if (training < 1) {
    abort_input(
      "{.arg {arg}} must leave some of the {span$count} sample{?s} for training, not none.",
      call = call
    )
  }
  list(train = seq_len(training) - 1, validation = span$count - held_out + seq_len(held_out) - 1)
}

no_scaling <- function(channels) {
  list(centre = rep(0, channels), scale = rep(1, channels))
}

# Each channel's mean and standard deviation.
measure_scaling <- function(view, rows) {
  # Chan's update joins the counts, the means and the sums of squared deviations of the parts.
  all <- fold_frames(view, rows, result = list(count = 0, mean = 0, squares = 0), function(all, frames) {
    total <- function(values) rowSums(colSums(values, na.rm = TRUE))
    count <- total(!is.na(frames))
    mean <- total(frames) / pmax(count, 1)
    share <- count / pmax(all$count + count, 1)
    list(
      count = all$count + count,
      mean = all$mean + share * (mean - all$mean),
      squares = all$squares +
        total((frames - rep(mean, each = nrow(frames)))^2) +
        all$count * share * (mean - all$mean)^2
    )
  })
  scale <- sqrt(all$squares / pmax(all$count, 1))
  list(centre = all$mean, scale = ifelse(scale > 1e-12 * abs(all$mean), scale, 1))
}

# A view with the scaling through which the network sees it. A target's scale of 0 marks a channel that
# never changes, whose forecast is its centre.
new_source <- function(view, scaling = no_scaling(view$sizes[["channel"]])) {
  c(view, list(centre = scaling$centre, scale = replace(scaling$scale, scaling$scale == 0, 1)))
}

# Values of a source, (sample, time, channel, height, width), as the network sees them.
scale_values <- function(values, source) {
  each <- if (length(source$centre) > 1) prod(dim(values)[1:2]) else 1
  (values - rep(source$centre, each = each)) / rep(source$scale, each = each)
}

# Each channel's least and greatest target, and the cells that have a value in none of them.
measure_targets <- function(view, rows, part, call) {
  range <- NULL
  never_seen <- measure_by_strip(view, leading = view$sizes[["channel"]], function(strip) {
    fold_frames(narrow_to_strip(view, strip), rows, result = TRUE, function(never_seen, frames) {
      range <<- join_ranges(range, channel_ranges(frames))
      never_seen & colSums(!is.na(frames)) == 0
    })
  })
  targets <- list(least = range[1, ], greatest = range[2, ], never_seen = never_seen)
  if (all(targets$never_seen)) {
    abort_input("The {part} targets must have some values, but all are NA.", call = call)
  }
  targets
}

measure_all_targets <- function(view, rows, call) {
  targets <- measure_targets(view, rows$train, "training", call)
  if (length(rows$validation) == 0) {
    return(targets)
  }
  held_out <- measure_targets(view, rows$validation, "validation", call)
  Map(
    function(combine, a, b) combine(a, b),
    list(least = pmin, greatest = pmax, never_seen = `&`),
    targets,
    held_out
  )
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
          "Without a head the forecast is the last layer's {.code h}, which lies between -1",
          "and 1, so it cannot learn these targets."
        ),
        i = "They range from {shown}.",
        i = "Use {.code scale = TRUE} with {.code head = TRUE}."
      ),
      call = call
    )
  }
}

# list(x, staleness, y): each sample's inputs and targets, less the season. Where one read of a file can give
# those together, `both` shows them.
training_views <- function(data, task) {
  season <- data$season
  x <- remove_season(task$x$view, season$x, season$period, task$start)
  y <- if (is.null(task$y)) x else remove_season(task$y$view, target_climatology(season), season$period, task$start)
  span <- task$span
  views <- c(window_views(x, data, task$gaps, span), list(y = target_view(y, span, !is.null(task$y))))
  if (is_lazy(x) && is.null(task$y) && !task$gaps$any) {
    views$both <- span_view(x, span, 0, span$window + span$horizon)
  }
  views
}

# As fill_view(), for the windows of a span.
window_views <- function(anomalies, data, gaps, span) {
  lapply(fill_view(anomalies, data, gaps), function(view) if (!is.null(view)) span_view(view, span, 0, span$window))
}

# The scalings of a new fit. A change from the last frame needs both in the same units.
describe_scaling <- function(views, rows, targets, options) {
  measure <- function(view, wanted) {
    if (wanted) measure_scaling(view, rows$train) else no_scaling(view$sizes[["channel"]])
  }
  x <- measure(views$x, options$scale)
  scales_targets <- options$scale && !gives_probabilities(options$loss)
  y <- if (options$residual) x else measure(views$y, scales_targets)
  constant <- targets$least == targets$greatest & scales_targets & options$head
  y$centre[constant] <- targets$least[constant]
  y$scale[constant] <- 0
  list(x_scaling = x, y_scaling = y)
}

# What the network reads. `views` are from window_views().
input_samples <- function(fit, views, future, span, start) {
  list(
    x = new_source(views$x, fit$data$x_scaling),
    known = known_sources(fit, future, span, start, views$staleness),
    terms = regression_terms(fit$data, start + span$first + span$window - 3 + seq_len(span$count))
  )
}

training_samples <- function(fit, views, task, call = caller_env()) {
  samples <- input_samples(fit, views, task$future, task$span, task$start)
  samples$y <- new_source(views$y, fit$data$y_scaling)
  samples$both <- views$both
  samples$weights <- if (!is.null(task$weights)) {
    new_source(target_view(task$weights, task$span, !is.null(task$y)))
  }
  totals <- if (!is.null(samples$weights)) row_weights(samples)
  for (part in if (!is.null(totals)) names(which(lengths(task$rows) > 0))) {
    if (sum(totals[task$rows[[part]] + 1]) == 0) {
      abort_input(
        "{.arg weights} must be above 0 for some of the {sub('^train$', 'training', part)} targets.",
        call = call
      )
    }
  }
  samples
}
