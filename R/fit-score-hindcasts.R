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
  need_fit_engine("`convlstm_hindcast()`")
  engine <- local_engine(device, threads)
  cases <- hindcast_cases(fit, x, from, horizon, y, season, future, start, layout, engine)
  fit <- cases$fit
  labels <- list(
    origin = cases$origins,
    lead = seq_len(cases$horizon),
    quantile = fit_levels(fit),
    channel = fit$data$y_variables$names,
    height = if (!fit$model$pooled) cases$x$grid$y %||% cases$x$labels$height,
    width = if (!fit$model$pooled) cases$x$grid$x %||% cases$x$labels$width
  )
  sizes <- cases$plan$sizes
  all <- list(forecast = array(NA_real_, sizes, labels))
  for_each_case(cases, function(case, task) {
    at <- lapply(task$tile, `[[`, "at")
    all$forecast[task$rows + 1, , , , at$height, at$width] <<- case$forecast
    others <- c(case["truth"], case$baselines)
    for (name in names(others)) {
      if (is.null(all[[name]])) {
        all[[name]] <<- array(NA_real_, sizes[-3], labels[-3])
      }
      all[[name]][task$rows + 1, , , at$height, at$width] <<- others[[name]]
    }
  })
  c(all[1:2], list(baselines = all[-(1:2)]))
}

# Calls `visit(case, task)` for each task of the hindcasts. A case has the `forecast`, as forecast_tile() gives it, and
# the values of the `truth` and of each of the `baselines`, in the order (origin, lead, cell).
for_each_case <- function(cases, visit) {
  for_each_forecast(cases$plan, function(values, task) visit(c(list(forecast = values), cases$observe(task)), task))
}

# Reads the arguments of convlstm_hindcast(). It gives the checked `fit`, `x` and `horizon`, the `origins`, the `plan`
# of their forecasts, and `observe(task)` for the rest of a case.
hindcast_cases <- function(
  fit,
  x,
  from,
  horizon,
  y,
  season,
  future,
  start,
  layout,
  engine,
  overlap = 0,
  call = caller_env()
) {
  force(call)
  fit <- check_fit(fit, call = call)
  if (missing(x)) {
    abort_input("{.arg x} must be the frames to score on, but is missing.", call = call)
  }
  is_cut <- is_series_list(x) || fit$data$is_whole
  examples <- read_examples(x, y, layout, NULL, if (is_cut) check_horizon(horizon, fit, call), fit$data, call)
  x <- examples$x
  y <- examples$y
  season <- check_season(season, x$clock, call) %||% if (has_cycle(fit$data)) fit$data$season$period
  fit <- fit_for_part(fit, x)
  admit_frames(fit, x, call)
  admit_targets(fit, y, call)
  start <- locate_series(fit, x, start, call)
  horizon <- check_horizon(horizon %||% if (!is.null(y) && !is_series(x)) frame_count(y), fit, call)
  read_cases <- if (is_series(x)) series_hindcasts else sample_hindcasts
  cases <- read_cases(fit, x, y, from, horizon, season, future, start, call)
  plan <- plan_forecasts(fit, cases$inputs, cases$future, cases$span, start, engine, overlap, call)
  c(cases[c("origins", "observe")], list(fit = fit, x = x, horizon = horizon, plan = plan))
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
  origins <- seq(from - horizon, steps - 1)
  baselines <- series_baselines(fit, truth, origins, from - 1, horizon, period)
  held_out <- spread_view(as_lazy(narrow_view(truth, "time", from, steps - from + 1)), from:steps, steps + horizon - 1)
  span <- new_span(window, horizon, length(origins), TRUE, first = origins[[1]] - window + 1)
  targets <- span_view(held_out, span, window, horizon)
  list(
    inputs = x,
    future = future,
    span = span,
    origins = if (is.null(x$times)) origins else format(x$times[origins]),
    observe = function(task) list(truth = kept_values(targets, task$rows, task$tile), baselines = baselines(task))
  )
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
  scored <- function(view) narrow_view(view, "sample", from, count)
  truth <- scored(target_view((y %||% x)$view, span, !is.null(y)))
  baselines <- if (forecasts_its_inputs(fit)) {
    sample_baselines(fit, scored(span_view(x$view, span, 0, span$window)), horizon)
  } else if (!is.null(fit$data$classes)) {
    function(task) {
      cells <- length(task$tile$height$at) * length(task$tile$width$at)
      list(climatology = rep(rep(fit$data$classes$shares, each = length(task$rows) * horizon), cells))
    }
  }
  list(
    inputs = set_fields(x, view = scored(x$view)),
    future = lapply(future, scored),
    span = set_fields(span, count = count),
    origins = from - 1 + seq_len(count),
    observe = function(task) {
      list(truth = kept_values(truth, task$rows, task$tile), baselines = if (!is.null(baselines)) baselines(task))
    }
  )
}
