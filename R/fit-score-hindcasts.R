#' A fit's forecasts of a period that has passed
#'
#' Forecasts a held-out period from each origin, with only the frames that had been observed by then. These are the
#' forecasts that [convlstm_score()] scores, for scores and plots of your own.
#'
#' @param fit A fit from [convlstm_fit()].
#' @param x,y Data as [convlstm_fit()] takes them, targets included. A series also
#'   has the frames before the held-out period.
#' @param from The first held-out frame, as its number or, for a dated series, as a time or a year.
#'   A number that could be either is a frame's, with a warning. For samples it is the first held-out
#'   sample. `NULL` means the frame after the fit's data, or the start of its validation part if `x`
#'   goes no further. For samples it means all.
#' @param horizon The number of leads. `NULL` means the fit's.
#' @param season The period of the baselines' cycle, or `FALSE` for none. `NULL` means the fit's, or else the year or
#'   the day of a dated series that has two of them before `from`.
#' @param future The inputs known ahead, as [convlstm_fit()] takes them.
#' @inheritParams predict.convlstm_fit
#' @returns A list of arrays. `forecast` is `(origin, lead, quantile, channel, height, width)`. `truth`, and each of
#'   the list `baselines`, lacks the quantile. An origin is named after the last frame that its forecast read: by its
#'   time if there is one, and else by its number. Every lead covers the whole period, so the first origins lie before
#'   it, and `truth` is `NA` outside it. A raster's rows run from north to south.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' wave <- outer(1:60, outer(1:6, 1:8, "+"), function(time, place) sin((place - time) / 2))
#' fit <- convlstm_fit(wave[1:45, , ], horizon = 3, epochs = 20)
#' past <- convlstm_hindcast(fit, wave, from = 46)
#' plot(past$forecast[, 3, "0.5", 1, 2, 2], past$truth[, 3, 1, 2, 2])
convlstm_hindcast <- function(
  fit,
  x,
  from = NULL,
  horizon = NULL,
  ...,
  y = NULL,
  season = NULL,
  future = NULL,
  start = NULL,
  layout = NULL,
  device = "cpu",
  threads = NULL
) {
  check_no_dots(...)
  cases <- hindcast_cases(fit, x, from, horizon, y, season, future, start, layout, "`convlstm_hindcast()`")
  fit <- cases$fit
  parts <- lapply(cases$runs, cases$at, local_engine(device, threads))
  labels <- list(
    origin = cases$origins,
    lead = seq_len(cases$horizon),
    quantile = fit_levels(fit),
    channel = fit$data$y_variables$names,
    height = if (!fit$model$pooled) cases$x$grid$y %||% cases$x$labels$height,
    width = if (!fit$model$pooled) cases$x$grid$x %||% cases$x$labels$width
  )
  join <- function(path, axes) {
    rows <- Map(function(part, run) matrix(part[[path]], length(run)), parts, cases$runs)
    array(do.call(rbind, rows), replace(dim(parts[[1]]$forecast), 1, length(cases$origins))[axes], labels[axes])
  }
  list(
    forecast = join("forecast", 1:6),
    truth = join("truth", -3),
    baselines = lapply(stats::setNames(nm = names(parts[[1]]$baselines)), function(name) join(c("baselines", name), -3))
  )
}

# Reads the arguments of convlstm_hindcast(). It gives the checked `fit`, `x` and `horizon`, the `origins`, and `runs`
# of their numbers. For a run, `at(run, engine)` gives the `forecast` as forecast_samples() does, and the `truth` and
# each of the `baselines` as (origin, lead, cell).
hindcast_cases <- function(fit, x, from, horizon, y, season, future, start, layout, what, call = caller_env()) {
  force(call)
  need_fit_engine(what, call)
  fit <- check_fit(fit, call = call)
  if (missing(x)) {
    abort_input("{.arg x} must be the frames to score on, but is missing.", call = call)
  }
  is_cut <- is_series_list(x) || fit$data$is_whole
  examples <- read_examples(x, y, layout, NULL, if (is_cut) check_horizon(horizon, fit, call), fit$data, call)
  x <- examples$x
  y <- examples$y
  season <- check_season(season, x$clock, call) %||% if (has_cycle(fit$data)) fit$data$season$period
  admit_frames(fit, x, call)
  admit_targets(fit, y, call)
  start <- locate_series(fit, x, start, call)
  horizon <- check_horizon(horizon %||% if (!is.null(y) && !is_series(x)) frame_count(y), fit, call)
  cases <- (if (is_series(x)) series_hindcasts else sample_hindcasts)(
    fit,
    x,
    y,
    from,
    horizon,
    season,
    future,
    start,
    call
  )
  at_once <- max(8 * values_at_once %/% (horizon * prod(frame_sizes(x$view))), 1)
  c(cases, list(fit = fit, x = x, horizon = horizon, runs = runs_of(length(cases$origins), at_once)))
}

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
  is_time <- is_dated(from) || is.character(from) || is_number_of_time
  if (is_time) {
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
  if (!is_time && !is.null(x$present) && is.numeric(from)) {
    from <- x$present[check_count(from, max = length(x$present), call = call)]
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
  time_parts(times)$year
}

frame_of_time <- function(time, x, call) {
  frame <- if (is.numeric(time)) {
    numbers <- if (is_dated(x$times)) years_of(x$times) else x$times
    if (time >= numbers[[1]]) which(numbers >= time)[1]
  } else if (is_dated(x$times) && length(time) == 1) {
    convert <- if (inherits(x$times, "Date")) {
      as.Date
    } else if (is_model_times(x$times)) {
      function(text) parse_model_times(text, calendar_of(x$times))
    } else {
      function(text) as.POSIXct(text, attr(x$times, "tzone") %||% "")
    }
    tryCatch(which(as.double(x$times) >= as.double(convert(format(time))))[1], error = function(error) NA)
  }
  if (is.null(frame) || is.na(frame)) {
    abort_input(
      "{.arg from} must be a frame's number, or a time within a dated {.arg x}, not {describe(format(time))}.",
      call = call
    )
  }
  frame
}

# `normal` is (case, lead, cell), `anomaly` (case, cell), and `slopes` (lead, cell).
baseline_forecasts <- function(fit, normal, anomaly, slopes) {
  anomaly[is.na(anomaly)] <- 0
  carried <- c(anomaly[rep(seq_len(nrow(anomaly)), nrow(slopes)), ])
  forecasts <- list(c(normal) + carried, c(normal) + carried * rep(slopes, each = nrow(anomaly)), c(normal))
  bounds <- if (gives_probabilities(fit$loss)) matrix(0:1, 2, fit_outputs(fit)) else fit$data$bounds
  lapply(stats::setNames(forecasts, baseline_methods), keep_within, bounds, nrow(anomaly) * nrow(slopes))
}

# Probabilities, (case, class, cell), scaled so that those of each case and cell do.
summing_to_one <- function(values, cases, classes) {
  values <- array(values, c(cases, classes, length(values) / cases / classes))
  c(sweep(values, c(1, 3), colSums(aperm(values, c(2, 1, 3))), "/"))
}

# Each cell's slope at each lead, (lead, cell), from the first `count` frames of a view of anomalies. `carried` has
# their gaps filled.
cell_slopes <- function(anomalies, carried, count, horizon) {
  by_lead <- lapply(seq_len(horizon), function(lead) {
    span <- new_span(1, lead, max(count - lead, 1), is_series = anomalies$sizes[["sample"]] == 1)
    steps <- if (span$is_series) 1 else seq_len(span$count)
    sums <- lapply(steps, function(step) {
      source <- function(view, skip) new_source(span_view(view, span, step - 1 + skip, 1))
      before <- source(carried, 0)
      lag_sums(before, source(anomalies, min(lead, count - 1)), seq_len(before$sizes[["sample"]]) - 1)
    })
    damping_slopes(Reduce(function(a, b) Map(`+`, a, b), sums), anomalies$sizes[["channel"]])
  })
  do.call(rbind, by_lead)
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
  future <- lapply(future, spread_view, seq_len(steps), steps + horizon - 1)

  period <- if (isFALSE(season)) 1 else season %||% dated_period(x, from - 1)
  if (from <= period) {
    abort_input(
      "The baselines need a whole {.arg season} before {.arg from}, not {from - 1} frame{?s}.",
      call = call
    )
  }
  truth <- (y %||% x)$view
  climatology <- measure_climatology(truth, from - 1, period, 1)
  anomalies <- remove_season(truth, climatology, period, 1)
  carried <- fill_view(anomalies, list(gaps = "filled"))$x
  last_class <- if (!is.null(fit$data$classes)) fill_view(truth, list(gaps = "filled"))$x
  slopes <- cell_slopes(anomalies, carried, from - 1, horizon)
  frames_at <- function(view, times) {
    cells <- prod(frame_sizes(view))
    t(vapply(times, function(time) if (is.na(time)) rep(NA_real_, cells) else c(frame_at(view, time)), double(cells)))
  }

  origins <- seq(from - horizon, steps - 1)
  at <- function(run, engine) {
    targets <- c(outer(origins[run], seq_len(horizon), "+"))
    span <- new_span(window, horizon, length(run), TRUE, first = origins[[run[[1]]]] - window + 1)
    last <- matrix(frames_at(carried, origins[run]), length(run))
    baselines <- baseline_forecasts(fit, climatology_at(climatology, targets, period), last, slopes)
    if (!is.null(last_class)) {
      observed <- frames_at(last_class, rep(origins[run], horizon))
      baselines$persistence <- ifelse(is.na(c(observed)), baselines$climatology, c(observed))
      baselines <- lapply(baselines, summing_to_one, length(targets), fit_outputs(fit))
    }
    list(
      forecast = forecast_span(fit, x, future, span, start, engine, call),
      truth = frames_at(truth, replace(targets, targets < from | targets > steps, NA)),
      baselines = baselines
    )
  }
  list(origins = if (is.null(x$times)) origins else format(x$times[origins]), at = at)
}

sample_hindcasts <- function(fit, x, y, from, horizon, season, future, start, call) {
  if (is.numeric(season)) {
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
    sample_baselines(fit, some(span_view(x$view, span, 0, span$window), seq_len(count)), horizon)
  } else if (!is.null(fit$data$classes)) {
    function(run) {
      list(climatology = rep(rep(fit$data$classes$shares, each = length(run) * horizon), prod(grid_sizes(truth))))
    }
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
  list(origins = from - 1 + seq_len(count), at = at)
}

# A function that gives the baselines' forecasts for a run of the samples whose inputs `view` shows.
sample_baselines <- function(fit, view, horizon) {
  steps <- view$sizes[["time"]]
  values <- matrix(view_values(view), view$sizes[["sample"]] * steps)
  means <- colSums(values, na.rm = TRUE) / pmax(colSums(!is.na(values)), 1)
  anomalies <- remove_season(view, means, 1, 1)
  carried <- fill_view(anomalies, list(gaps = "filled"))$x
  slope <- if (steps > 1) c(cell_slopes(anomalies, carried, steps, 1)) else 0 * means
  slopes <- outer(seq_len(horizon), slope, function(lead, slope) slope^lead)
  function(run) {
    last <- frame_at(narrow_view(carried, "sample", run[[1]], length(run)), steps)
    baseline_forecasts(fit, rep(means, each = length(run) * horizon), matrix(last, length(run)), slopes)
  }
}
