#' Score a fit's hindcasts against simple forecasts
#'
#' Forecasts each frame of a held-out period at each lead, from the frames that
#' were observed before it, and scores the fit beside three baselines. Every
#' method and lead is scored on the same frames and cells. `plot()` draws each
#' score against the lead.
#'
#' @section Baselines:
#' They are learned for each cell, from the frames before `from`.
#'
#' * `"climatology"` is the cell's mean, in each phase of the `season` if there is one.
#' * `"persistence"` adds to that the last observed anomaly, so without a season it
#'   repeats the last frame.
#' * `"damped persistence"` shrinks that anomaly by its least-squares slope at that lead.
#'
#' For samples they are learned from the input frames, and the slope is that of one
#' step, to the power of the lead. There are none if the targets of samples have
#' other variables than their inputs.
#'
#' @param fit A fit from [convlstm_fit()].
#' @param x,y Data as [convlstm_fit()] takes them, targets included. A series also
#'   has the frames before the held-out period.
#' @param from The first held-out frame, as its number or, for a dated series, as a time or a year.
#'   A number that could be either is a frame's, with a warning. For samples it is the first held-out
#'   sample. `NULL` means the frame after the fit's data, or the start of its validation part if `x`
#'   goes no further. For samples it means all.
#' @param horizon The number of leads. `NULL` means the fit's.
#' @param thresholds Values at which to score the event "at least this much".
#' @param season The period of the baselines' cycle. By default, the fit's.
#' @param future The inputs known ahead, as [convlstm_fit()] takes them.
#' @inheritParams predict.convlstm_fit
#' @returns A data frame with a row for each `method` and `lead`, and for each
#'   `channel` if there are several. `rmse` and `mae` are in the data's units, with
#'   all cells counted alike, and are those of the median for a fit with quantiles.
#'   Such a fit also has `coverage`, the share of values from its lowest quantile to
#'   its highest, as `predict()` gives them. Each threshold adds a column like `csi_5`, the critical success
#'   index: hits over hits, misses and false alarms. `count` is the number of values that were scored.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' wave <- outer(1:60, outer(1:6, 1:8, "+"), function(time, place) sin((place - time) / 2))
#' fit <- convlstm_fit(wave[1:45, , ],
#'   window = 3, horizon = 3, scale = TRUE, hidden_dims = 8, epochs = 30, learning_rate = 0.02
#' )
#' scores <- convlstm_score(fit, wave, from = 46, thresholds = 0.5)
#' scores
#' plot(scores)
convlstm_score <- function(
  fit,
  x,
  from = NULL,
  horizon = NULL,
  ...,
  y = NULL,
  thresholds = NULL,
  season = fit$data$season$period,
  future = NULL,
  start = NULL,
  layout = NULL,
  device = "cpu",
  threads = NULL
) {
  check_no_dots(...)
  need_fit_engine("`convlstm_score()`")
  fit <- check_fit(fit)
  season <- check_season(season)
  if (!is.null(thresholds) && (!is.numeric(thresholds) || !all(is.finite(thresholds)))) {
    abort_input("{.arg thresholds} must be finite numbers or NULL, not {describe(thresholds)}.")
  }
  if (missing(x)) {
    abort_input("{.arg x} must be the frames to score on, but is missing.")
  }
  x <- read_frames(x, layout, has_window = FALSE, fit$data)
  admit_frames(fit, x)
  y <- if (!is.null(y)) read_targets(y, x)
  admit_targets(fit, y)
  start <- locate_series(fit, x, start)
  horizon <- check_horizon(horizon %||% if (!is.null(y) && !is_series(x)) frame_count(y), fit)
  hindcasts <- if (is_series(x)) series_hindcasts else sample_hindcasts
  cases <- hindcasts(fit, x, y, from, horizon, season, future, start, rlang::current_env())
  engine <- local_engine(device, threads)

  thresholds <- unique(as.double(thresholds))
  sums <- 0
  for (run in runs_of(cases$count, max(16 * values_at_once %/% (horizon * prod(frame_sizes(x$view))), 1))) {
    sums <- sums + sum_errors(fit, cases$at(run, engine), thresholds)
  }
  if (all(take_along(sums, 4, "count") == 0)) {
    abort_input("The held-out frames must have some values where the fit forecasts, but all are NA.")
  }
  new_scores(fit, sums, thresholds)
}

# The sums that scores are made of, (method, lead, channel, statistic). `case$forecast` is as
# forecast_samples() returns it. `case$truth` and each of `case$baselines` is (sample, lead, cell).
sum_errors <- function(fit, case, thresholds) {
  sizes <- dim(case$forecast)
  level <- function(index) c(take_along(case$forecast, 3, index))
  forecasts <- c(list(convlstm = level(median_level(fit))), case$baselines)
  truth <- replace(c(case$truth), is.na(forecasts$convlstm), NA)
  total <- function(values) rowSums(colSums(array(values, sizes[-3]), na.rm = TRUE), dims = 2)
  inside <- total(truth >= level(1) & truth <= level(sizes[[3]]))

  by_method <- lapply(forecasts, function(forecast) {
    error <- c(forecast) - truth
    events <- lapply(thresholds, function(threshold) (c(forecast) >= threshold) + (truth >= threshold))
    c(
      list(
        count = total(!is.na(error)),
        squares = total(error^2),
        absolute = total(abs(error)),
        inside = inside
      ),
      stats::setNames(lapply(events, function(both) total(both == 2)), sprintf("hits_%d", seq_along(events))),
      stats::setNames(lapply(events, function(both) total(both > 0)), sprintf("events_%d", seq_along(events)))
    )
  })
  labels <- list(NULL, NULL, names(by_method[[1]]), names(by_method))
  aperm(array(unlist(by_method), c(sizes[c(2, 4)], lengths(labels[3:4])), labels), c(4, 1, 2, 3))
}

new_scores <- function(fit, sums, thresholds) {
  sums <- aperm(sums, c(2, 1, 3, 4))
  channels <- fit$data$y_variables$names %||% seq_len(fit_outputs(fit))
  scores <- expand.grid(
    lead = seq_len(nrow(sums)),
    method = colnames(sums),
    channel = channels,
    stringsAsFactors = FALSE,
    KEEP.OUT.ATTRS = FALSE
  )[c("method", "lead", if (length(channels) > 1) "channel")]
  ratio <- function(above, below) {
    totals <- c(take_along(sums, 4, below))
    ifelse(totals > 0, c(take_along(sums, 4, above)) / totals, NA_real_)
  }
  scores$rmse <- sqrt(ratio("squares", "count"))
  scores$mae <- ratio("absolute", "count")
  for (i in seq_along(thresholds)) {
    scores[[paste0("csi_", thresholds[[i]])]] <- ratio(paste0("hits_", i), paste0("events_", i))
  }
  band <- diff(range(fit_levels(fit)))
  if (band > 0) {
    has_no_band <- scores$method != "convlstm" | rowSums(withheld_bands(fit, nrow(sums)))[scores$lead] > 0
    scores$coverage <- replace(ratio("inside", "count"), has_no_band, NA)
  }
  scores$count <- c(take_along(sums, 4, "count"))
  structure(scores, band = if (band > 0) band, class = c("convlstm_score", "data.frame"))
}

#' @rdname convlstm_score
#' @param which The scores to draw. By default, all.
#' @export
plot.convlstm_score <- function(x, y, ..., which = NULL) {
  available <- setdiff(names(x), c("method", "lead", "channel", "count"))
  if (!all(c("method", "lead") %in% names(x)) || nrow(x) == 0 || length(available) == 0) {
    abort_input("{.arg x} must have rows, the columns {.field method} and {.field lead}, and a score.")
  }
  which <- vapply(which %||% available, check_choice, "", available, "which", rlang::current_env())
  parts <- if (is.null(x[["channel"]])) list(x) else split(x, x$channel)
  methods <- unique(x$method)
  panels <- length(parts) * length(which)
  withr::local_par(
    mfrow = if (length(parts) > 1 || panels <= 3) {
      c(length(parts), length(which))
    } else {
      grDevices::n2mfrow(panels)
    },
    mar = c(3, 3.5, 2, 1),
    mgp = c(1.8, 0.7, 0),
    oma = c(2, 0, 0, 0)
  )
  graphics::par(cex = 0.8)
  for (i in seq_along(parts)) {
    for (score in which) {
      draw_score(parts[[i]], score, methods, names(parts)[i], if (score == "coverage") attr(x, "band"))
    }
  }
  graphics::legend(
    graphics::grconvertX(0.5, "ndc"),
    graphics::grconvertY(0, "ndc"),
    methods,
    col = line_colours[seq_along(methods)],
    lwd = 2,
    pch = 14 + seq_along(methods),
    text.width = graphics::strwidth(paste0(methods, "m")),
    horiz = TRUE,
    xjust = 0.5,
    yjust = 0,
    bty = "n",
    xpd = NA
  )
  invisible(x)
}

# `aim` is the value that the score should have, if there is one.
draw_score <- function(scores, score, methods, channel, aim) {
  is_error <- score %in% c("rmse", "mae")
  title <- if (is_error) toupper(score) else sub("^csi_", "CSI at ", sub("^coverage$", "Coverage", score))
  graphics::plot(
    range(scores$lead),
    range(scores[[score]], if (!is_error || all(is.na(scores[[score]]))) 0:1, finite = TRUE),
    type = "n",
    xaxt = "n",
    las = 1,
    xlab = "lead",
    ylab = "",
    main = paste(c(title, channel), collapse = ", ")
  )
  graphics::axis(1, unique(round(pretty(scores$lead))))
  graphics::abline(h = aim, lty = 3)
  for (i in rev(seq_along(methods))) {
    own <- scores[scores$method == methods[[i]], ]
    graphics::lines(own$lead, own[[score]], type = "o", col = line_colours[[i]], lwd = 2, pch = 14 + i)
  }
}
