#' Forecast with a fitted ConvLSTM
#'
#' Predicts the frames that follow `x`. Past the first, each forecast slides into
#' the input window, so the targets must have been of the same kind as `x`.
#'
#' @param object A fit from [convlstm_fit()].
#' @param x Input frames only: samples, or a series, of which the last `window`
#'   frames are used. Its grid may differ from the training data's, unless those
#'   had cells that were always missing.
#' @param horizon The number of frames to forecast, at most 100,000.
#' @param layout The names of the dimensions of `x`. By default, the fit's.
#' @inheritParams convlstm_fit
#' @returns An array in the layout of `x`, with `horizon` time steps.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' beams <- moving_beams(8)
#' fit <- convlstm_fit(beams, hidden_dims = c(4, 1), epochs = 2)
#' dim(predict(fit, beams[, 1:5, , , , drop = FALSE], horizon = 3))
predict.convlstm_fit <- function(object, x, horizon = 1, ..., layout = NULL, device = "cpu", threads = NULL) {
  check_no_dots(...)
  need_native("Forecasting from a fit")
  fit <- check_fit(object)
  horizon <- check_count(horizon, max = 100000)
  if (missing(x)) {
    abort_input("{.arg x} must be the frames to forecast from, but is missing.")
  }
  x <- check_array(x)
  layout <- resolve_layout(x, layout %||% fit$data$layout, is_series = FALSE)
  view <- new_view(x, layout)
  check_channels(fit, c(x = view$sizes[["channel"]]))
  if (!"sample" %in% layout) {
    view <- last_window(view, fit$data$steps %||% view$sizes[["time"]])
  }
  if (!"channel" %in% layout && fit_outputs(fit) > 1) {
    abort_input('The forecast has {fit_outputs(fit)} channels, so {.arg layout} must have a "channel".')
  }
  if (horizon > 1 && fit_outputs(fit) != fit$architecture$input_dim) {
    abort_input(
      paste(
        "{.arg horizon} must be 1, not {horizon}: a forecast of {fit_outputs(fit)} channel{?s}",
        "cannot be fed back as input of {fit$architecture$input_dim}."
      )
    )
  }
  to_layout(forecast_view(fit, view, horizon, local_compute(device, threads)$name), layout)
}

last_window <- function(view, window, call = caller_env()) {
  steps <- view$sizes[["time"]]
  if (steps < window) {
    abort_input("{.arg x} must have at least the fit's window of {window} steps, not {steps}.", call = call)
  }
  narrow_view(view, "time", steps - window + 1, window)
}

# (sample, horizon, channel, height, width).
forecast_view <- function(fit, view, horizon, device, call = caller_env()) {
  frame <- c(fit_outputs(fit), unname(view$sizes[c("height", "width")]))
  never_seen <- fit$data$never_seen %||% array(FALSE, frame)
  if (!identical(as.double(dim(never_seen)), as.double(frame))) {
    abort_input(
      paste(
        "The fit has cells that are always missing, so the grid must be its own,",
        "{shape_text(dim(never_seen)[-1])}, not {shape_text(frame[-1])}."
      ),
      call = call
    )
  }
  values <- with_native_errors(
    native_forecast(native_network(fit, device, call = call), view, never_seen + 0, horizon),
    call
  )
  if (anyNA(values)) {
    values[is.nan(values)] <- NA
  }
  values
}
