# From convlstm_fit()'s arguments to a fit and the samples to train it on.

# The user's data, read and checked, and how they are cut into samples.
read_task <- function(
  x,
  y,
  layout,
  window,
  horizon,
  future,
  weights,
  validation,
  resume,
  call = caller_env()
) {
  window <- window %||% resume$data$window
  window <- if (!is.null(window)) as.double(check_count(window, call = call))
  horizon <- resume$model$horizon %||% horizon
  horizon <- if (!is.null(horizon)) as.double(check_count(horizon, max = most_leads, call = call))
  guessed <- is.null(layout %||% resume$data$layout) &&
    !is_raster(x) &&
    !is_series_list(x) &&
    !is_layout(standard_names(own_names(x)))
  examples <- read_examples(x, y, layout, window, horizon, resume$data, call)
  x <- examples$x
  y <- examples$y
  if (!is.null(x$series_layout) && !is.null(future)) {
    abort_input("{.arg future} needs one series with a target at each step, or else samples.", call = call)
  }
  span <- training_span(x, y, examples$window, examples$horizon, call)
  list(
    x = x,
    y = y,
    span = span,
    is_series = is_series(x) || !is.null(x$series_layout),
    rows = split_rows(span, validation, "validation", call),
    future = read_future(future, x, span_steps(span), "the times of the inputs and of the targets", call),
    weights = read_loss_weights(weights, x, y %||% x, call),
    gaps = find_gaps(x$view),
    guessed = guessed
  )
}

task_outputs <- function(task) {
  (task$y %||% task$x)$view$sizes[["channel"]]
}

# Whether the targets are an index, classes, or those of whole series, none of which could be a frame of `x`.
has_labels <- function(task) {
  isTRUE(task$y$is_index) || isTRUE(task$y$is_whole) || !is.null(task$y$classes)
}

task_model <- function(task, options, call) {
  alike <- !has_labels(task) && task_outputs(task) == task$x$view$sizes[["channel"]]
  if (options$residual && !alike) {
    abort_input(
      "{.arg residual} adds a change to the last frame, so {.arg y} must be frames with the channels of {.arg x}.",
      call = call
    )
  }
  # Nothing says that a second series is of the same kind as the first.
  second_series <- !is.null(task$y) && task$is_series && task$span$horizon > 1 && !options$residual
  new_model(
    alike && !second_series,
    task$span$horizon,
    options$quantiles,
    options$patch,
    options$residual,
    pooled = isTRUE(task$y$is_index)
  )
}

check_outputs <- function(outputs, task, call) {
  if (task_outputs(task) != outputs) {
    abort_input(
      c(
        "The model puts out {outputs} channel{?s}, but the target has {task_outputs(task)}.",
        i = "End {.arg hidden_dims} with {task_outputs(task)}, or use {.code head = TRUE}."
      ),
      call = call
    )
  }
}

# list(fit, samples, task) for a new fit. `options` are from fit_options(). A second fit has the period of the one that
# it is `like`, though it has fewer frames to find one in.
start_fit <- function(task, options, like, call) {
  task$variables <- task$variables %||% list(
    x = admit_variables(task$x, NULL, "x", call),
    y = if (!is.null(task$y)) admit_variables(task$y, NULL, "y", call)
  )
  model <- task_model(task, options, call)
  task$start <- if (is.null(options$start)) {
    1
  } else {
    as.double(check_start(options$start, is.numeric(options$season), call))
  }
  trained_frames <- length(task$rows$train) + task$span$window + task$span$horizon - 1
  own_targets <- if (!options$residual) task$y
  period <- if (is.null(like)) {
    choose_period(options$season, task$x, own_targets, trained_frames, task$start, options$loss, call)
  } else {
    like$data$season$period
  }
  data <- new_data(
    season = describe_season(period, task$x, own_targets, trained_frames, task$start, options$loss),
    gaps = if (task$gaps$any) "marked" else "filled",
    static = like$data$static %||% read_static(options$static, task$x, call),
    future = describe_future(task$future, task$span, task$rows$train, call),
    stretch = no_stretch(model, task_outputs(task)),
    classes = task$y$classes,
    is_whole = isTRUE(task$y$is_whole)
  )
  if (options$has_baseline && (!is.null(data$season) || model$pooled) && is.null(data$static)) {
    data$static <- place_fields(grid_sizes(task$x$view))
  }
  if ((task$is_series && !gives_probabilities(options$loss)) || !is.null(options$bounds)) {
    range <- (task$variables$y %||% task$variables$x)$range
    data["bounds"] <- list(describe_bounds(options$bounds, (task$y %||% task$x)$view, range, call))
  }
  views <- training_views(data, task)
  targets <- measure_all_targets(views$y, task$rows, call)
  data <- set_fields(
    data,
    !!!describe_scaling(views, task$rows, targets, options),
    !!!describe_task(task, targets, NULL)
  )

  architecture <- rlang::exec(
    new_architecture,
    stack_channels(model, data),
    !!!options[c("hidden_dims", "kernel_sizes", "bias", "dilations", "circular", "peephole", "cell")],
    call = call
  )
  check_patch_suits(model$patch, architecture$circular, grid_sizes(task$x$view), call)
  if (!options$head) {
    check_outputs(utils::tail(architecture$hidden_dims, 1), task, call)
  }
  range <- c(min(targets$least), max(targets$greatest))
  check_reachable(range, data$y_scaling, options$head, options$loss, call)
  if (!options$scale) {
    warn_of_saturation(max(abs(Filter(is.finite, c(measure_range(views$x), range)))))
  }
  if (!is.null(layout_hint(data))) {
    cli::cli_inform(c(i = "{layout_hint(data)}"), class = "torchmem_message_layout")
  }

  fit <- new_fit(architecture, NULL, options$loss, model, data)
  forget_bias <- check_forget_bias(options$forget_bias, architecture, call)
  fit$weights <- initial_weights(fit_shapes(fit, options$head), forget_bias)
  setup <- finish_setup(fit, views, task, targets, options$has_baseline, call)
  if (options$has_baseline) {
    setup$fit$data$baseline <- choose_baseline(setup$fit, setup$samples, task$rows$train)
    setup$samples <- without_regression(setup$samples, setup$fit)
  }
  if (!is.null(data$classes)) {
    setup$fit$data$classes$shares <- exp(c(setup$constant)) / sum(exp(setup$constant))
  }
  setup$fit <- start_head(setup$fit, setup$constant)
  setup
}

# The same for a fit that goes on.
resume_fit <- function(fit, task, start, call = caller_env()) {
  task$variables <- list(x = admit_frames(fit, task$x, call))
  if (is_calibrated(fit)) {
    fit$data$calibrated_epoch <- fit$data$calibrated_epoch %||% fit$kept_epoch
  }
  check_outputs(fit_outputs(fit), task, call)
  task$variables$y <- admit_targets(fit, task$y, call)
  task$future <- match_future(task$future, fit$data$future, call)
  task$start <- locate_series(fit, task$x, start, call)
  views <- training_views(fit$data, task)
  targets <- measure_all_targets(views$y, task$rows, call)
  fit$data <- set_fields(fit$data, !!!describe_task(task, targets, fit$data))
  if (!is.null(fit$data$origin) && is.na(task$start)) {
    task$start <- fit$data$origin$start
  }

  # A channel that was constant may not be so in these data.
  scaling <- fit$data$y_scaling
  has_varied <- scaling$scale == 0 & (targets$least != scaling$centre | targets$greatest != scaling$centre)
  if (any(has_varied)) {
    measured <- if (fit$model$residual) fit$data$x_scaling else measure_scaling(views$y, task$rows$train)
    fit$data$y_scaling <- Map(function(old, new) ifelse(has_varied, new, old), scaling, measured)
  }
  check_reachable(c(min(targets$least), max(targets$greatest)), scaling, has_head(fit), fit$loss, call)
  finish_setup(fit, views, task, targets, !is.null(fit$data$baseline), call)
}

# A fit with a baseline is not compared with a constant.
finish_setup <- function(fit, views, task, targets, has_baseline, call) {
  samples <- training_samples(fit, views, task, call)
  samples$places <- crop_places(fit, targets$never_seen)
  constant <- if (!has_baseline) best_constant(fit, samples, task$rows$train)
  parts <- Filter(length, list(loss = task$rows$train, validation_loss = task$rows$validation))
  fit$constant_loss <- if (!has_baseline) vapply(parts, function(rows) constant_loss(fit, samples, rows, constant), 0)
  list(fit = fit, samples = without_regression(samples, fit), task = task, constant = constant)
}
