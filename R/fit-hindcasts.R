# The cases that convlstm_score() scores. Both kinds are list(count, at), where `at(run, engine)` gives the
# fit's forecasts, the truth and the baselines for a run of the cases: see sum_errors().

# The first held-out frame of a series whose first frame is at position `start`.
first_held_out <- function(from, fit, x, start, earliest, call) {
  frame_after <- function(position) if (!is.null(position) && !is.na(start)) position - start + 2
  untrained <- frame_after(fit$data$trained$last_target)
  unseen <- frame_after(fit$data$origin$end)
  if (isTRUE(unseen > frame_count(x))) {
    unseen <- untrained %||% unseen
  }
  if (is.null(from %||% unseen)) {
    abort_input(
      "{.arg from} must be the first held-out frame: nothing says where the fit's data end.",
      call = call
    )
  }
  is_number_of_time <- !is.null(x$times) && is.numeric(from) && isTRUE(from > frame_count(x))
  if (is_dated(from) || is.character(from) || is_number_of_time) {
    from <- frame_of_time(from, x, call)
  } else if (is_dated(x$times) && is.numeric(from) && isTRUE(from %in% years_of(x$times))) {
    cli::cli_warn(
      c(
        "{.arg from} is read as frame {from}, of {format(x$times[from])}, though it is also a year of {.arg x}.",
        i = 'Give a date, such as {.code "{from}-01-01"}, to say which you mean.'
      ),
      class = "torchmem_warning_from"
    )
  }
  if (earliest > frame_count(x) || (is.null(from) && unseen > frame_count(x))) {
    abort_input(
      "{.arg x} must go on past the training data and have at least {earliest} frames, but ends at {frame_count(x)}.",
      call = call
    )
  }
  from <- check_count(from %||% max(unseen, earliest), earliest, frame_count(x), "from", call)
  if (isTRUE(from < untrained)) {
    cli::cli_warn(
      "The fit has seen the frames up to {untrained - 1}, so scores from frame {from} on will flatter it.",
      class = "torchmem_warning_seen"
    )
  }
  from
}

years_of <- function(times) {
  1900 + as.POSIXlt(times)$year
}

frame_of_time <- function(time, x, call) {
  frame <- if (is.numeric(time)) {
    numbers <- if (is_dated(x$times)) years_of(x$times) else x$times
    if (time >= numbers[[1]]) which(numbers >= time)[1]
  } else if (is_dated(x$times) && length(time) == 1) {
    convert <- if (inherits(x$times, "Date")) {
      as.Date
    } else {
      function(text) as.POSIXct(text, attr(x$times, "tzone") %||% "")
    }
    tryCatch(which(x$times >= convert(format(time)))[1], error = function(error) NA)
  }
  if (is.null(frame) || is.na(frame)) {
    abort_input(
      "{.arg from} must be a frame's number, or a time within a dated {.arg x}, not {describe(format(time))}.",
      call = call
    )
  }
  frame
}

# A copy of a view with `extra` missing time steps at its end.
pad_time <- function(view, extra) {
  values <- aperm(view_values(view), c(1, 3, 4, 5, 2))
  sizes <- dim(values) + c(0, 0, 0, 0, extra)
  new_view(array(c(values, rep(NA, prod(sizes) - length(values))), sizes), all_dimensions[c(1, 3:5, 2)])
}

# Each cell's least-squares slope of `after` on `before`, both (case, cell).
cell_slopes <- function(before, after) {
  products <- before * after
  squares <- colSums(before^2 * !is.na(products), na.rm = TRUE)
  ifelse(squares > 0, colSums(products, na.rm = TRUE) / squares, 0)
}

# `normal` is (case, lead, cell), `anomaly` (case, cell), and `slopes` (lead, cell).
baseline_forecasts <- function(normal, anomaly, slopes) {
  anomaly[is.na(anomaly)] <- 0
  carried <- c(anomaly[rep(seq_len(nrow(anomaly)), nrow(slopes)), ])
  list(
    persistence = c(normal) + carried,
    "damped persistence" = c(normal) + carried * rep(slopes, each = nrow(anomaly)),
    climatology = c(normal)
  )
}

# Each lead is scored on all frames from `from` on, so the first origins lie before it.
series_hindcasts <- function(fit, x, y, from, horizon, season, future, start, call) {
  steps <- frame_count(x)
  window <- fit$data$steps
  if (is.null(window)) {
    abort_input("The fit has no {.arg window}, so {.arg x} must be samples, not one series.", call = call)
  }
  from <- first_held_out(from, fit, x, start, window + horizon, call)
  future <- match_future(read_future(future, x, steps, "the times of `x`", call), fit$data$future, call)
  future <- lapply(future, pad_time, horizon - 1)

  period <- season %||% 1
  if (from <= period) {
    abort_input(
      "The baselines need a whole {.arg season} before {.arg from}, not {from - 1} frame{?s}.",
      call = call
    )
  }
  truth <- (y %||% x)$view
  climatology <- measure_climatology(truth, from - 1, period, 1)
  values <- matrix(view_values(truth), steps)
  anomalies <- values - climatology_at(climatology, seq_len(steps), period)
  slopes <- do.call(
    rbind,
    lapply(seq_len(horizon), function(lead) {
      before <- seq_len(from - 1 - lead)
      cell_slopes(anomalies[before, , drop = FALSE], anomalies[before + lead, , drop = FALSE])
    })
  )

  at <- function(run, engine) {
    origins <- from - horizon - 1 + run
    targets <- c(outer(origins, seq_len(horizon), "+"))
    span <- new_span(window, horizon, length(run), TRUE, first = origins[[1]] - window + 1)
    list(
      forecast = forecast_span(fit, x, future, span, start, engine, call),
      truth = values[replace(targets, targets < from | targets > steps, NA), ],
      baselines = baseline_forecasts(
        climatology_at(climatology, targets, period),
        anomalies[origins, , drop = FALSE],
        slopes
      )
    )
  }
  list(count = steps - from + horizon, at = at)
}

sample_hindcasts <- function(fit, x, y, from, horizon, season, future, start, call) {
  if (!is.null(season)) {
    abort_input("{.arg season} needs one series as {.arg x}, not samples.", call = call)
  }
  span <- training_span(x, y, NULL, horizon, call)
  from <- check_count(from %||% 1, max = span$count, arg = "from", call = call)
  future <- read_future(future, x, span_steps(span), "the times of the inputs and of the targets", call)
  future <- match_future(future, fit$data$future, call)
  count <- span$count - from + 1
  some <- function(view, run) narrow_view(view, "sample", from - 1 + run[[1]], length(run))
  truth <- target_view((y %||% x)$view, span, !is.null(y))
  baselines <- if (forecasts_its_inputs(fit)) {
    sample_baselines(some(span_view(x$view, span, 0, span$window), seq_len(count)), horizon)
  }

  at <- function(run, engine) {
    inputs <- set_fields(x, view = some(x$view, run))
    list(
      forecast = forecast_span(
        fit,
        inputs,
        lapply(future, some, run),
        set_fields(span, count = length(run)),
        start,
        engine,
        call
      ),
      truth = view_values(some(truth, run)),
      baselines = if (!is.null(baselines)) baselines(run)
    )
  }
  list(count = count, at = at)
}

# A function that gives the baselines' forecasts for a run of the samples whose inputs `view` shows.
sample_baselines <- function(view, horizon) {
  count <- view$sizes[["sample"]]
  values <- matrix(view_values(view), count * view$sizes[["time"]])
  means <- colSums(values, na.rm = TRUE) / pmax(colSums(!is.na(values)), 1)
  anomalies <- values - rep(means, each = nrow(values))
  before <- seq_len(nrow(values) - count)
  slope <- cell_slopes(anomalies[before, , drop = FALSE], anomalies[before + count, , drop = FALSE])
  slopes <- outer(seq_len(horizon), pmin(pmax(slope, -1), 1), function(lead, slope) slope^lead)
  function(run) {
    last <- anomalies[nrow(values) - count + run, , drop = FALSE]
    baseline_forecasts(rep(means, each = length(run) * horizon), last, slopes)
  }
}
