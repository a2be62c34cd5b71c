#' Fit a ConvLSTM to plain arrays
#'
#' Trains a ConvLSTM to predict the frame that follows a sequence, with Adam and
#' without a training loop to write. It needs no R torch runtime. A batch goes
#' through the model a few samples at a time, so working memory does not grow
#' with `batch_size`. By default it fits the model of [nn_convlstm()]'s tutorial.
#'
#' @section Data:
#' `x` is either of these:
#'
#' * **Samples**, `(sample, time, channel, height, width)`. The last frame of each
#'   is the target, unless `y` gives targets, `(sample, channel, height, width)`.
#' * **One series**, `(time, height, width)` or `(time, channel, height, width)`,
#'   with `window`. Each frame is predicted from the `window` before it, and no
#'   window is copied. `y` may be a second series, at the same times, to predict.
#'
#' `layout` names any other order, such as `c("x", "y", "time")` for arrays from
#' terra, stars and ncdf4. Forecasts come back in the same order.
#'
#' `NA` targets are left out of the loss, and cells that never have a target are
#' `NA` in forecasts. `NA` inputs count as zero, or as the mean after scaling.
#'
#' @section Stopping:
#' An interrupt (Ctrl-C) returns the fit of the epochs already done. If the loss
#' stops being finite, you get a warning and the last good weights.
#'
#' In a forked worker, as in [parallel::mclapply()], a fit uses one thread.
#'
#' @param x,y Numeric or logical arrays. See Data.
#' @param hidden_dims The hidden channels of each layer. Without a `head` the last
#'   must be the target's number of channels. `NULL` means 64, and then that
#'   last layer if it is needed.
#' @param epochs The number of passes over the data.
#' @param batch_size The number of samples for each update.
#' @param layout The names of the dimensions of `x`: `"time"`, `"height"` or `"y"`,
#'   `"width"` or `"x"`, and optionally `"sample"` and `"channel"`.
#' @param window For a series, the number of frames that a forecast sees.
#' @param scale Whether to standardise each channel, by its training data.
#'   Forecasts come back in the data's units, and losses stay in scaled ones.
#' @param head Whether a linear map of the last `h` gives the forecast. Without
#'   one, forecasts lie between -1 and 1, and other targets are refused.
#' @param loss `"mse"`, `"mae"`, or `"cross_entropy"` for targets from 0 to 1,
#'   whose forecasts are then probabilities.
#' @param learning_rate Adam's step size.
#' @param clip The largest norm of all gradients together, or `NULL`.
#' @param validation The share of samples, from the end, to hold out.
#' @param patience Stop after this many epochs without a better validation loss,
#'   and keep the best weights. `NULL` runs all epochs, and keeps the last.
#' @param resume A fit to train further. Its model, scaling, loss and optimizer
#'   state carry over, and so do its `layout` and `window` unless you give them.
#' @param circular Whether the grid wraps around, for `c(height, width)`.
#' @param device `"cpu"`, or a CUDA device such as `"cuda"`.
#' @param threads The number of CPU threads, or `NULL` for torch's.
#' @param progress Whether to show a progress bar.
#' @inheritParams nn_convlstm
#' @returns A `convlstm_fit`, for [predict()][predict.convlstm_fit()], `print()`,
#'   `summary()`, `plot()`, [mem_report()] and [as_nn_module()]. It is plain data,
#'   and survives [saveRDS()]. `$history` has the losses by epoch, and `$weights`
#'   the arrays under their state-dict keys. [set.seed()] makes it reproducible.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' beams <- moving_beams(20)
#' fit <- convlstm_fit(beams, hidden_dims = c(8, 1), epochs = 10, learning_rate = 0.01)
#' fit
#' forecast <- predict(fit, beams[, 1:5, , , , drop = FALSE], horizon = 2)
#'
#' # One series in kelvin, in (x, y, time) order.
#' wave <- outer(outer(1:12, 1:8, "+"), 1:40, function(place, time) 288 + sin((place - time) / 2))
#' fit <- convlstm_fit(wave,
#'   layout = c("x", "y", "time"), window = 3, scale = TRUE,
#'   hidden_dims = 8, epochs = 20, learning_rate = 0.02, validation = 0.2
#' )
#' plot(fit)
convlstm_fit <- function(
  x,
  y = NULL,
  hidden_dims = NULL,
  kernel_sizes = 3,
  epochs = 100,
  batch_size = 100,
  ...,
  layout = NULL,
  window = NULL,
  scale = FALSE,
  head = scale || identical(loss, "cross_entropy"),
  loss = c("mse", "mae", "cross_entropy"),
  learning_rate = 0.001,
  clip = NULL,
  validation = 0,
  patience = NULL,
  resume = NULL,
  bias = TRUE,
  dilations = 1,
  circular = FALSE,
  peephole = FALSE,
  forget_bias = NULL,
  memory = c("auto", "store", "recompute"),
  device = "cpu",
  threads = NULL,
  progress = TRUE
) {
  check_no_dots(...)
  need_native("`convlstm_fit()`")
  settings <- fit_settings(epochs, batch_size, learning_rate, clip, validation, patience, progress)
  if (!is.null(resume)) {
    check_resumable(resume, names(match.call()))
    layout <- layout %||% resume$data$layout
    window <- window %||% resume$data$window
  }
  x <- check_array(x)
  y <- if (!is.null(y)) check_array(y)
  window <- if (!is.null(window)) check_count(window)
  layout <- resolve_layout(x, layout, is_series = !is.null(window))
  views <- training_views(x, y, layout, window)
  rows <- split_rows(views$x$sizes[["sample"]], settings$validation)
  channels <- c(x = views$x$sizes[["channel"]], y = views$y$sizes[["channel"]])

  fit <- resume
  if (is.null(fit)) {
    check_flag(scale)
    head_outputs <- if (check_flag(head)) channels[["y"]]
    architecture <- new_architecture(
      channels[["x"]],
      hidden_dims %||% c(64, if (!head) channels[["y"]]),
      kernel_sizes,
      bias = bias,
      dilations = dilations,
      circular = circular,
      peephole = peephole
    )
    weights <- initial_weights(architecture, head_outputs, check_forget_bias(forget_bias, bias))
    fit <- new_fit(architecture, weights, check_choice(loss, c("mse", "mae", "cross_entropy")))
  }
  check_channels(fit, channels)
  fit$data <- c(
    describe_data(views, rows, scale, !is.null(fit$weights$head.bias), fit$loss, resume$data),
    list(layout = layout, window = window)
  )
  device <- local_compute(device, threads)
  fit <- train_fit(fit, views, rows, settings, device, check_choice(memory, memory_modes))
  fit$example <- example_forecast(fit, views, if (length(rows$validation) > 0) max(rows$validation) else 0)
  fit
}

fit_settings <- function(
  epochs,
  batch_size,
  learning_rate,
  clip,
  validation,
  patience,
  progress,
  call = caller_env()
) {
  is_positive <- function(x) x > 0 && is.finite(x)
  settings <- list(
    epochs = check_count(epochs, call = call),
    batch_size = check_count(batch_size, call = call),
    learning_rate = check_number(learning_rate, is_positive, "a positive number", call = call),
    clip = if (is.null(clip)) {
      0
    } else {
      check_number(clip, is_positive, "a positive number or NULL", call = call)
    },
    validation = check_share(validation, call = call),
    patience = if (is.null(patience)) Inf else check_count(patience, call = call),
    progress = check_flag(progress, call = call)
  )
  if (!is.null(patience) && validation == 0) {
    abort_input(
      "{.arg patience} watches the validation loss, so {.arg validation} must be above 0.",
      call = call
    )
  }
  settings
}

check_resumable <- function(resume, given, call = caller_env()) {
  check_fit(resume, call = call)
  fixed <- intersect(
    given,
    c(
      "hidden_dims",
      "kernel_sizes",
      "scale",
      "head",
      "loss",
      "bias",
      "dilations",
      "circular",
      "peephole",
      "forget_bias"
    )
  )
  if (length(fixed) > 0) {
    abort_input("The model comes from {.arg resume}, so leave out {.arg {fixed}}.", call = call)
  }
}

check_channels <- function(fit, channels, call = caller_env()) {
  if (channels[["x"]] != fit$architecture$input_dim) {
    abort_input(
      "{.arg x} must have {fit$architecture$input_dim} channel{?s}, not {channels[['x']]}.",
      call = call
    )
  }
  if ("y" %in% names(channels) && channels[["y"]] != fit_outputs(fit)) {
    abort_input(
      c(
        "The model puts out {fit_outputs(fit)} channel{?s}, but the target has {channels[['y']]}.",
        i = "End {.arg hidden_dims} with {channels[['y']]}, or use {.code head = TRUE}."
      ),
      call = call
    )
  }
}

# One sample's truth and forecast, (height, width), for plot().
example_forecast <- function(fit, views, row) {
  # In R's spatial order, (x, y), y points up, as image() draws it.
  is_spatial <- match("width", fit$data$layout) < match("height", fit$data$layout)
  rows <- sort(seq_len(views$y$sizes[["height"]]), decreasing = is_spatial)
  first_channel <- function(values) array(values[1, 1, 1, rows, ], dim(values)[4:5])
  list(
    truth = first_channel(view_values(narrow_view(views$y, "sample", row + 1, 1))),
    forecast = first_channel(forecast_view(fit, narrow_view(views$x, "sample", row + 1, 1), 1, fit$device))
  )
}
