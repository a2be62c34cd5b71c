#' Forecast with a fitted ConvLSTM
#'
#' Predicts the frames that follow `x`. A fit that was trained with a `horizon`
#' above 1 carries its state from lead to lead, so each costs one step. A one-step
#' fit slides each forecast into the input window and reads that afresh. If its targets
#' had other channels, names, units or ranges than its inputs, it forecasts one step only.
#'
#' @section Large grids:
#' A large grid is forecast in tiles, each with a halo as wide as the network can see, so the result is that of the
#' whole to rounding. The tiles are smaller where a `limit` or the free memory is. An index needs whole frames. Of a
#' large file, only the window's layers are read, and earlier ones where it has gaps. mirai's daemons share the tiles.
#'
#' @param object A fit from [convlstm_fit()].
#' @param x Input frames only: samples, or a series or raster, of which the last
#'   `window` frames are used. It must hold the variables that the fit was trained on,
#'   in the same units, CRS and resolution, as far as both say what those are. Its grid may be
#'   any part of the fit's, if both have coordinates. Near the edges of a part the network sees less. It may lie
#'   elsewhere too, unless the fit has a climatology, static fields or cells that were always missing. A cell that is
#'   `NA` keeps its last valid value, for up to 64 steps. Where no cell has one, the forecast is `NA`.
#' @param newdata Another name for `x`.
#' @param horizon The number of frames to forecast, at most 100,000. `NULL` means
#'   the fit's.
#' @param future The inputs known ahead that the fit was trained with, at the times
#'   of `x` and then of the forecasts.
#' @param quantiles Which of the fit's quantiles to return. `NULL` means all. Beyond
#'   the fit's own `horizon` nothing says how wide the bands are, so all but the median are `NA` there.
#' @param type For a fit of classes, `"response"` gives the likeliest class, and `"prob"` the probability of each.
#' @param layout The names of the dimensions of `x`. By default its own, if it has
#'   any, and else the fit's.
#' @param filename For a terra raster, a file to write the forecast to, some rows at a time. It appears only once it is
#'   whole. The result is then a `SpatRaster` of that file, with the layers of one variable after those of another.
#' @param overwrite,wopt Whether to replace a file that exists, and a list of the options of [terra::writeRaster()].
#' @inheritParams convlstm_fit
#' @returns An object like `x`, with `horizon` time steps: an array in its layout,
#'   or a raster on its grid, at the times that follow its own. Several quantiles
#'   make a last dimension, `quantile`. A `SpatRaster` has all the leads of one
#'   quantile and then those of the next, in layers with names like `q0.05_2011-01-01`.
#'
#'   Classes come as a factor or a categorical raster, with the levels of the fit's `y`. Their probabilities come as a
#'   channel or a variable for each. An index has no grid: it is a vector over the leads or the samples, or an array of
#'   `(sample, lead, channel, quantile)` without those that do not vary.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' beams <- moving_beams(30)
#' fit <- convlstm_fit(beams, hidden_dims = 4, horizon = 2, quantiles = c(0.1, 0.9), epochs = 2)
#' dim(predict(fit, beams[, 1:4, , , , drop = FALSE]))
#' dim(predict(fit, beams[, 1:4, , , , drop = FALSE], horizon = 3, quantiles = 0.5))
predict.convlstm_fit <- function(
  object,
  x,
  horizon = NULL,
  ...,
  newdata,
  future = NULL,
  start = NULL,
  quantiles = NULL,
  type = c("response", "prob"),
  layout = NULL,
  filename = NULL,
  overwrite = FALSE,
  wopt = list(),
  device = "cpu",
  threads = NULL
) {
  check_no_dots(...)
  need_fit_engine("Forecasting from a fit")
  fit <- check_fit(object)
  horizon <- check_horizon(horizon, fit)
  levels <- choose_levels(quantiles, fit)
  type <- check_choice(type, c("response", "prob"))
  if (type == "prob" && !gives_probabilities(fit$loss)) {
    abort_input('{.code type = "prob"} needs a fit of classes, or one under cross-entropy.')
  }
  if (missing(x) == missing(newdata)) {
    abort_input("{.arg x} must be the frames to forecast from, but is {if (missing(x)) 'missing' else 'given twice'}.")
  }
  x <- read_frames(if (missing(x)) newdata else x, layout, has_window = FALSE, fit$data)
  fit <- fit_for_part(fit, x)
  steps <- frame_count(x)
  window <- if (is_series(x)) fit$data$steps %||% steps else steps
  admit_frames(fit, x, last = window)
  if (!is.null(filename)) {
    check_destination(filename, overwrite, wopt, x, fit)
  }
  if (steps < window) {
    abort_input("{.arg x} must have at least the fit's window of {window} steps, not {steps}.")
  }
  future <- read_future(future, x, steps + horizon, "the times of `x` and then of the forecasts")
  future <- match_future(future, fit$data$future)
  span <- new_span(window, horizon, x$view$sizes[["sample"]], is_series(x), first = steps - window + 1)
  start <- locate_series(fit, x, start)
  engine <- local_engine(device, threads)

  plan <- plan_forecasts(fit, x, future, span, start, engine)
  if (any(withheld_bands(fit, horizon)[, match(levels, fit_levels(fit))])) {
    cli::cli_inform(
      c(
        "The bands are NA after lead {fit$model$horizon}, the last that the fit was trained on.",
        i = "Train with {.code horizon = {horizon}} to have them."
      ),
      class = "torchmem_message_bands"
    )
  }
  variables <- forecast_variables(fit, x)
  if (!is.null(fit$data$classes) && type == "response") {
    variables <- c(new_variables(fit$data$classes$name), list(classes = fit$data$classes))
  }
  variables$label <- if (fit$data$is_whole) fit$data$classes$name %||% "y"
  times <- if (!fit$data$is_whole) later_times(x$times, x$clock, horizon)
  select <- function(values) {
    values <- take_along(values, 3, match(levels, fit_levels(fit)))
    if (is.null(variables$classes)) values else likeliest_class(values)
  }
  sizes <- replace(plan$sizes, 3:4, c(length(levels), if (is.null(variables$classes)) fit_outputs(fit) else 1))
  if (!is.null(filename)) {
    empty <- x$restore(sizes[c(6, 5, 2:4)], times, levels, variables)
    return(write_forecasts(plan, select, empty, variables$classes, filename, wopt))
  }
  values <- array(NA_real_, sizes)
  for_each_forecast(plan, function(part, task) {
    values[task$rows + 1, , , , task$tile$height$at, task$tile$width$at] <<- select(part)
  })
  restore_frames(values, x, times, levels, variables, is_index = fit$model$pooled)
}

check_horizon <- function(horizon, fit, call = caller_env()) {
  horizon <- check_count(horizon %||% fit$model$horizon, max = most_leads, arg = "horizon", call = call)
  if (horizon > 1 && fit$model$horizon == 1 && !forecasts_its_inputs(fit)) {
    abort_input(
      c(
        paste(
          "{.arg horizon} must be 1, not {horizon}: a forecast of {fit_outputs(fit)} channel{?s}",
          "cannot be fed back as input of {fit_inputs(fit)}."
        ),
        x = if (fit$model$feedback) "The fit's targets had other names, units or values than its inputs.",
        i = "Train with {.arg horizon} to look further ahead."
      ),
      call = call
    )
  }
  horizon
}

choose_levels <- function(quantiles, fit, call = caller_env()) {
  if (is.null(quantiles)) {
    return(fit_levels(fit))
  }
  levels <- unique(check_quantiles(quantiles, call))
  if (!all(levels %in% fit$model$quantiles)) {
    abort_input(
      "{.arg quantiles} must be among those that the fit was trained with: {fit$model$quantiles %||% 'none'}.",
      call = call
    )
  }
  levels
}

#' @exportS3Method stats::fitted
fitted.convlstm_fit <- function(object, ...) {
  abort_input(c(
    "A fit keeps no copy of its data, so it has no fitted values or residuals.",
    i = "Use {.fn predict} for forecasts, and {.fn convlstm_score} for their errors."
  ))
}

#' @exportS3Method stats::residuals
residuals.convlstm_fit <- fitted.convlstm_fit
