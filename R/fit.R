#' Fit a ConvLSTM forecaster to arrays or rasters
#'
#' Trains a ConvLSTM to forecast the frames that follow a sequence, with Adam and
#' without a training loop to write. A raster or a series needs no other argument.
#' Samples get the model of [nn_convlstm()]'s tutorial. A batch goes through the model a few samples
#' at a time, so working memory does not grow with `batch_size`.
#'
#' It trains in C++, and needs no R torch runtime where torchmem was built against
#' LibTorch. Every build and device runs the same network, so a fit moves between them.
#'
#' @section Data:
#' `x` is one of these:
#'
#' * **Samples**, `(sample, time, channel, height, width)`. The last `horizon`
#'   frames of each are the targets, unless `y` gives them, shaped like `x` or,
#'   for one frame, without the time.
#' * **One series**, `(time, height, width)`, or `(time, channel, height, width)`
#'   with `window`. Each frame is predicted from the `window` before it.
#'   `y` may be a second series, at the same times, to predict.
#' * **A raster**, which is a series: a terra `SpatRaster` with a layer for each
#'   time, a `SpatRasterDataset` of several variables, or a stars object. `y` and all other grids
#'   are then rasters too, on the same grid, and are matched to `x` by their times.
#' * **A list of series**, such as storms, on grids of one size. Each is cut into its own windows.
#'   `y` has an element for each, and there is no `season` or `future`.
#'
#' An array in any other order needs `layout`, such as `c("lon", "lat", "time")`,
#' or dimensions that have such names. Forecasts come back in the same order.
#' Dates in a series' `dimnames`, such as `"2001-03-15"` or `"2001-03"`, count as a raster's times do.
#'
#' Times may be even steps, steps that start afresh each year or month, as 16-day composites and dekads do, or days
#' without 29 February. The calendars of climate models, such as `360_day`, need the CFtime package. A missing date is
#' a frame of `NA`.
#'
#' `NA` targets are left out of the loss, and cells that never have a target are
#' `NA` in forecasts. An `NA` input keeps its cell's last valid value, for up to 64 steps, and the network is told how
#' old that is. A value that seems to stand for `NA`, such as -9999, gets a warning.
#'
#' The fit remembers its variables' names, units and ranges, and its grid, CRS and time step. Data that
#' come later, to [predict()][predict.convlstm_fit()], [convlstm_score()] or `resume`, are refused
#' where they say that they differ. Values far outside the range get a warning, and so does another
#' name for a raster's only variable.
#'
#' @section Other targets:
#' * **An index** has no grid. For a series, `y` is a vector with a value for each time step, or a matrix
#'   `(time, variable)`. Dates in its names, and the months of a `ts`, are matched to those of `x`. For samples it has a
#'   value for each, or is a matrix `(sample, lead)`.
#' * **Classes** are a factor or text in any of those shapes, a factor with the dimensions of frames, or a categorical
#'   raster. There may be 256. The network gives their probabilities, which sum to one.
#' * **A whole series** may have one target: a map of classes beside one series, or a class, a number or a map for each
#'   series of a list. The window is then the shortest series. Cells without a label get a forecast too.
#'
#' @section What it chooses:
#' For a series, and for those other targets, the arguments that are `NULL` are chosen from the data, and a message says
#' how. With `head = FALSE`, a series is treated as samples are.
#'
#' | Argument | A series, or other targets | Samples |
#' |---|---|---|
#' | `window` | 3, or 6 for an index, and at most a quarter of the series | All their frames |
#' | `season` | The year or else the day, if dated data hold two and show a cycle | None |
#' | `scale`, `head` | `TRUE` | Only where another argument needs them |
#' | `hidden_dims` | `c(16, 8)` | 64, and without a head the target's channels |
#' | `patch` | The least, up to 4, that leaves about 1500 patches | 1 |
#' | `dilations` | In the last of several layers, a sixth of the grid, or 2 if that is cropped | 1 |
#' | `batch_size`, `learning_rate` | 8 and 0.003, on a cosine `schedule` | 100 and 0.001, constant |
#' | `teacher_epochs` | 0 | Half of `epochs`, and at most 10 |
#' | `epochs` | By a trial. For labels of samples or whole series, 600 updates | 100 |
#'
#' Unless you give `residual`, the network of a series learns to correct a baseline: the best of persistence, damped
#' persistence and climatology. The fit never reads the past of `y`, so the baseline of a second series is its
#' climatology, and that of an index is a ridge regression on the window. Probabilities have none.
#'
#' A second fit trains without the last `calibration` of the samples, and is tested on them. It finds the epochs, and
#' the share of the correction that can be trusted at each lead. Forecasts use only that share, so where the network
#' adds nothing they are the baseline's, and the fit says so. The trial takes about as long as the fit itself. With
#' fewer than 3 samples to hold out, the network is not trusted at all. If `validation` is at least `calibration`, it
#' serves instead.
#'
#' @section Several leads:
#' With a `horizon` above 1, the loss covers all leads. The network reads the
#' window and then takes one step for each lead, with its own last forecast as the
#' input. In the first `teacher_epochs` it is sometimes given the true frame
#' instead, with a probability that falls from 1 to 0 batch by batch (scheduled
#' sampling). Sharp things that move are learned faster from true frames, so for them,
#' and in a fit of few epochs, try `teacher_epochs = epochs`.
#' Forecasts of a second series `y`, or of other channels than `x` has, are not
#' fed back: those steps see only `static`, `future` and the season.
#'
#' @section Bands:
#' Quantiles that are learned from training errors lie too close together, so they
#' are calibrated on the second fit's held-out samples. For each lead and channel, each
#' quantile of your fit is moved from the median by the factor that would have
#' made it right on those samples, unless that narrows it and raises the loss. The
#' median stays as it is.
#'
#' * A resumed fit is calibrated afresh on those samples of its `validation` part that it
#'   never trained on. Without enough of them it keeps its factors, with a message.
#' * With fewer than 10 samples to hold out, or too few left to train on, the bands are
#'   not calibrated, and a message says so.
#' * There are no bands for leads beyond `horizon`.
#'
#' The coverage holds on average over the cells, in periods like the held-out one.
#' Check it with [convlstm_score()].
#'
#' @section Large data:
#' Large files are read in blocks. A grid of more than 512 x 512 cells is trained on in crops: an epoch takes a random
#' one of 256 x 256 from each sample. With `mirai::daemons()` set, the workers share each batch. See
#' `vignette("large-rasters")`.
#'
#' @section Stopping:
#' An error, or a loss that stops being finite, ends the call with an error, and an interrupt
#' (Ctrl-C) stops whatever called it too. The epochs already done are never lost:
#' [convlstm_last_fit()] returns them, and the error, of class `torchmem_error_stopped`, has
#' them as `$fit`. When memory runs out, the fit first tries fewer samples at a time.
#'
#' A fit that forecasts no better than a constant says so when it is printed, and
#' warns if it has had 20 epochs.
#'
#' @param x,y Numeric or logical arrays, or rasters. See Data, and Other targets.
#' @param hidden_dims The hidden channels of each layer. Without a `head` the last
#'   must be the target's number of channels.
#' @param epochs The number of passes over the data. With `resume`, `NULL` means as many as a series was trained for,
#'   or else 100, and with fewer samples than before as many times fewer.
#' @param batch_size The number of samples for each update.
#' @param layout The names of the dimensions of `x`: `"time"`; `"height"`, `"y"` or
#'   `"lat"`; `"width"`, `"x"` or `"lon"`; and optionally `"sample"` and `"channel"`.
#' @param window For a series, the number of frames that a forecast sees.
#' @param horizon The number of leads to train on. `NULL` means 1, or the number of
#'   frames that `y` has for each sample.
#' @param season The period of a series' cycle, in steps, such as 12 or 365.25, or `FALSE` for none.
#'   Each cell's cycle over the training part is taken out of the data and added back to forecasts, and the network is
#'   told the phase. The cycle has as many harmonics as predict left-out years best, so it is smooth where they are few.
#'   Probabilities are only told the phase. Where `NULL` finds no cycle, cells that differ still lose their means.
#' @param start For a fit with a `season`, the position of the first frame of `x`,
#'   where 1 is the first step of a cycle. The training series begins at 1 by default.
#'   A later `x` is placed by its times, or by having the same first frames as the
#'   training series. Where neither tells, it is an error to leave out `start`.
#' @param static Fields that do not change, such as elevation: a matrix or a raster
#'   on the grid of `x`, or a list of them. They are standardised, and the fit keeps
#'   them.
#' @param future Inputs that are known ahead, at the times of `x` and of the targets
#'   or forecasts. Each is a vector with one value a time step, a matrix that is
#'   `(time, variable)` for a series and `(sample, time)` for samples, or grids like
#'   `x`. Several go in a list or a data frame. They are standardised.
#' @param quantiles Probabilities, such as `c(0.05, 0.5, 0.95)`, whose quantiles to
#'   forecast, under the pinball loss. They never cross. The median is always among
#'   them, and is what is fed back.
#' @param calibration The share of samples, from the end, on which a second fit is tested. With 0 there is none:
#'   the whole correction is trusted, the bands stay as they were learned, and `epochs = NULL` means 10 for a series.
#' @param weights How much each target counts in the loss: a matrix or raster with
#'   a weight for each cell, `"area"` for a raster in longitude and latitude, an
#'   array shaped like `y` (or else `x`), or a function from the targets' values to
#'   their weights, such as `function(rain) 1 + (rain > 5)`.
#' @param bounds `c(lower, upper)`, which forecasts and bands keep to. For a series, `NULL` means a lower bound of 0
#'   on each channel that is never negative and often near zero, as rain is.
#' @param residual Whether to learn the change from the last frame, with no other baseline.
#' @param patch The side of the squares of pixels to fold into channels. The
#'   network then runs on a coarser grid, where it is faster and sees further.
#' @param scale Whether to standardise each channel, by its training data.
#'   Forecasts come back in the data's units, and losses stay in scaled ones.
#' @param head Whether a linear map of the last `h` gives the forecast. Without
#'   one, forecasts lie between -1 and 1, and other targets are refused.
#' @param loss `"mse"`, `"mae"`, or `"cross_entropy"` for targets from 0 to 1,
#'   whose forecasts are then probabilities.
#' @param learning_rate Adam's step size.
#' @param schedule `"constant"`, or `"cosine"` to lower the learning rate to zero
#'   over this call's `epochs`.
#' @param teacher_epochs See Several leads. Resumed epochs count towards them.
#' @param clip The largest norm of all gradients together, or `NULL`.
#' @param validation The share of samples, from the end, to hold out. They share no
#'   target with the training samples.
#' @param patience Stop after this many epochs without a better validation loss,
#'   and keep the best weights, those of `resume` included. `NULL` runs all epochs,
#'   and keeps the last.
#' @param resume A fit to train further. Its model, scaling, season, static fields,
#'   loss and optimizer state carry over, and so do its `layout` and `window` unless
#'   you give them. Give `y`, `future` and `weights` again; `weights = 1` drops the weights.
#' @param checkpoint A file in which to save the whole state after each epoch, and every minute within one. The same
#'   call goes on from it. One of other data or settings is refused, and kept.
#' @param cell `"lstm"`, or `"gru"` for the layers of [nn_convgru()].
#' @param circular Whether the grid wraps around, for `c(height, width)`.
#' @param device `"cpu"`, or another device such as `"cuda"`.
#' @param threads The number of CPU threads, or `NULL` for torch's. In a forked
#'   worker, `NULL` means one. There, and on macOS, it applies to the ConvLSTM's
#'   own kernels, and LibTorch's other operations keep their number.
#' @param progress Whether to show a progress bar.
#' @inheritParams nn_convlstm
#' @returns A `convlstm_fit`, for [predict()][predict.convlstm_fit()],
#'   [convlstm_score()], `print()`, `summary()`, `plot()`, [mem_report()] and
#'   [as_nn_module()]. It is plain data, and survives [saveRDS()]. `$history` has
#'   the losses by epoch, and `$weights` the arrays under their state-dict keys.
#'   [set.seed()] makes it reproducible.
#' @seealso `vignette("own-data")` and `vignette("forecasting")` for worked examples.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' beams <- moving_beams(20)
#' fit <- convlstm_fit(beams, hidden_dims = c(8, 1), epochs = 10, learning_rate = 0.01)
#' fit
#' forecast <- predict(fit, beams[, 1:5, , , , drop = FALSE], horizon = 2)
#'
#' # One series in kelvin, with a yearly cycle and a wave that travels through it.
#' wave <- outer(outer(1:12, 1:8, "+"), 1:60, function(place, month) {
#'   288 + 5 * cospi(month / 6) + sin((place - month) / 1.3)
#' })
#' fit <- convlstm_fit(wave, layout = c("lon", "lat", "time"), horizon = 3, season = 12, epochs = 20)
#' plot(fit)
convlstm_fit <- function(
  x,
  y = NULL,
  hidden_dims = NULL,
  kernel_sizes = 3,
  epochs = NULL,
  batch_size = NULL,
  ...,
  layout = NULL,
  window = NULL,
  horizon = NULL,
  season = NULL,
  start = NULL,
  static = NULL,
  future = NULL,
  quantiles = NULL,
  calibration = 1 / 3,
  weights = NULL,
  bounds = NULL,
  residual = NULL,
  patch = NULL,
  scale = NULL,
  head = NULL,
  loss = c("mse", "mae", "cross_entropy"),
  learning_rate = NULL,
  schedule = NULL,
  teacher_epochs = NULL,
  clip = NULL,
  validation = 0,
  patience = NULL,
  resume = NULL,
  checkpoint = NULL,
  cell = c("lstm", "gru"),
  bias = TRUE,
  dilations = NULL,
  circular = FALSE,
  peephole = FALSE,
  forget_bias = NULL,
  memory = c("auto", "store", "recompute"),
  device = "cpu",
  threads = NULL,
  progress = TRUE
) {
  check_no_dots(...)
  need_fit_engine("`convlstm_fit()`")
  if (missing(x)) {
    abort_input("{.arg x} must be the frames to train on, but is missing.")
  }
  call <- rlang::current_env()
  given <- mget(setdiff(names(formals(convlstm_fit)), c("x", "y", "...", "resume")), call)
  given$loss <- check_choice(loss, c("mse", "mae", "cross_entropy"))
  given$cell <- check_choice(cell, names(cell_kinds))
  if (!is.null(resume)) {
    resume <- check_resumable(resume, given)
  }
  if (isFALSE(progress)) {
    withr::local_options(cli.progress_show_after = Inf)
  }
  task <- read_task(x, y, layout, window, horizon, future, weights, check_share(validation), resume)
  if (is.null(resume)) {
    chosen <- choose_model(given, task, call)
    options <- fit_options(chosen, task$x$clock)
    set_up <- function(task, like = NULL) start_fit(task, options, like, call)
  } else {
    chosen <- or_defaults(given, if (is_chosen_fit(resume)) series_training else sample_defaults)
    set_up <- function(task, like = NULL) resume_fit(resume, task, start, call)
  }
  settings <- fit_settings(chosen, resumed = !is.null(resume))
  settings$checkpoint <- open_checkpoint(checkpoint, given, task, resume, call)
  setup <- set_up(task)
  is_tested <- !is.null(setup$fit$data$stretch) || !is.null(setup$fit$data$baseline)
  chooses <- is.null(resume) && chooses_from_data(task, given)
  if (!is_tested && !(chooses && is.null(epochs)) && !settings$calibration %in% c(0, 1 / 3)) {
    abort_input("{.arg calibration} is for bands, so it needs {.arg quantiles} besides the median.")
  }
  engine <- local_engine(device, threads)
  settings$teacher_epochs <- settings$teacher_epochs %||% min((epochs %||% 100) %/% 2, 10)
  if (is.null(epochs)) {
    settings <- if (chooses) {
      choose_epochs(setup, set_up, settings, engine, call)
    } else {
      set_fields(settings, epochs = default_epochs(resume, length(task$rows$train)))
    }
  }
  fit <- train_fit(setup, settings, engine, function(fit) test_on_held_out(fit, setup, set_up, settings, engine, call))
  if (chooses) {
    tell_choices(fit, settings, given)
  }
  fit
}

most_leads <- 100000

# How to train, from the arguments with their defaults chosen.
fit_settings <- function(chosen, resumed, call = caller_env()) {
  is_positive <- function(x) x > 0 && is.finite(x)
  checked <- function(name, check, ...) {
    if (!is.null(chosen[[name]])) check(chosen[[name]], ..., arg = name, call = call)
  }
  settings <- list(
    epochs = checked("epochs", check_count),
    batch_size = checked("batch_size", check_count),
    learning_rate = checked("learning_rate", check_number, is_positive, "a positive number"),
    schedule = checked("schedule", check_choice, c("constant", "cosine")),
    teacher_epochs = checked("teacher_epochs", check_count, min = 0),
    clip = checked("clip", check_number, is_positive, "a positive number or NULL") %||% 0,
    validation = check_share(chosen$validation, "validation", call),
    patience = checked("patience", check_count) %||% Inf,
    calibration = check_share(chosen$calibration, "calibration", call),
    progress = check_flag(chosen$progress, "progress", call),
    memory = check_choice(chosen$memory, memory_modes, "memory", call),
    resumed = resumed
  )
  if (is.finite(settings$patience) && settings$validation == 0) {
    abort_input("{.arg patience} watches the validation loss, so {.arg validation} must be above 0.", call = call)
  }
  settings
}

check_quantiles <- function(quantiles, call) {
  if (
    !is.numeric(quantiles) ||
      length(quantiles) == 0 ||
      anyNA(quantiles) ||
      any(quantiles <= 0 | quantiles >= 1)
  ) {
    abort_input(
      "{.arg quantiles} must be probabilities between 0 and 1, not {describe(quantiles)}.",
      call = call
    )
  }
  signif(as.double(quantiles), 12)
}

# What to build, from what choose_model() gives.
fit_options <- function(chosen, clock, call = caller_env()) {
  quantiles <- chosen$quantiles
  options <- set_fields(
    chosen,
    season = check_season(chosen$season, clock, call),
    quantiles = if (!is.null(quantiles)) sort(unique(c(0.5, check_quantiles(quantiles, call)))),
    bounds = check_bounds(chosen$bounds, call),
    patch = as.double(chosen$patch),
    has_baseline = isTRUE(chosen$has_baseline)
  )
  if (!is.null(quantiles)) {
    if (options$loss != "mse") {
      abort_input("{.arg quantiles} have a loss of their own, so leave out {.arg loss}.", call = call)
    }
    options$loss <- "pinball"
  }
  needing <- names(which(c(quantiles = !is.null(quantiles), residual = options$residual, patch = options$patch > 1)))
  if (!options$head && length(needing) > 0) {
    abort_input("{.arg head} must be TRUE with {.arg {needing}}.", call = call)
  }
  if (options$residual && options$loss == "cross_entropy") {
    abort_input("Cross-entropy forecasts a probability and not a change, so leave out {.arg residual}.", call = call)
  }
  options
}

check_resumable <- function(resume, given, call = caller_env()) {
  resume <- check_fit(resume, call = call)
  model_arguments <- c(
    c("hidden_dims", "kernel_sizes", "cell", "bias", "dilations", "circular", "peephole", "forget_bias"),
    c("season", "static", "quantiles", "bounds", "residual", "patch", "scale", "head", "loss")
  )
  is_default <- function(name) isTRUE(all.equal(given[[name]], eval(formals(convlstm_fit)[[name]])[1]))
  fixed <- c(
    Filter(Negate(is_default), model_arguments),
    if (!is.null(given$horizon) && !isTRUE(all.equal(given$horizon, resume$model$horizon))) "horizon"
  )
  if (length(fixed) > 0) {
    abort_input("The model comes from {.arg resume}, so leave out {.arg {fixed}}.", call = call)
  }
  if (resume$data$weighted && is.null(given$weights)) {
    abort_input(
      "{.arg resume} was trained with {.arg weights}: give them again, or {.code weights = 1} for equal ones.",
      call = call
    )
  }
  resume
}
