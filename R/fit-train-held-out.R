# What a fit learns from samples that it did not train on: how long to train, how far to trust its network, and how wide
# its bands must be. Those samples are its validation part if that will do. Otherwise a second fit is trained without
# the last ones.

# Fewer than this say nothing of a correction, however large the grid.
samples_to_test <- 3

# Folds `combine(result, output, truth, part)` over some rows, a few at a time. The network's output and the targets are
# scaled, and a target of no weight is NA. `part` is from take_part().
fold_forecasts <- function(fit, samples, rows, engine, call, combine) {
  result <- NULL
  for (task in plan_parts(fit, samples, rows, is_random = FALSE)) {
    part <- take_part(fit, samples, task)
    output <- run_network(part$fit, part$samples, fit$model$horizon, engine, call)
    result <- combine(result, output, scaled_targets(part$samples), part)
  }
  result
}

scaled_targets <- function(samples) {
  truth <- scale_values(view_values(samples$y), samples$y)
  if (is.null(samples$weights)) truth else replace(truth, view_values(samples$weights) == 0, NA)
}

needs_second_fit <- function(settings) {
  !settings$resumed && settings$validation < settings$calibration
}

# The rows that can be held out, as list(train, validation). Where there are not `least` of them, it is an input error.
held_out_rows <- function(fit, task, settings, least, call) {
  rows <- if (needs_second_fit(settings)) {
    split_rows(task$span, settings$calibration, "calibration", call)
  } else {
    task$rows
  }
  if (settings$resumed && length(rows$validation) > 0) {
    rows$validation <- untrained_rows(fit, task, rows$validation)
  }
  if (length(rows$validation) < least) {
    abort_input(
      paste(
        "{.arg {if (needs_second_fit(settings)) 'calibration' else 'validation'}} must hold out at least",
        "{least} samples{if (settings$resumed) ' that the fit never trained on' else ''},",
        "not {length(rows$validation)}."
      ),
      call = call
    )
  }
  rows
}

# The value of `code`, or the input error that it raises.
or_obstacle <- function(code) {
  tryCatch(code, torchmem_error_input = identity)
}

# Trains a fit without the last samples. `set_up(task, like)` starts it. Returns its run, with its `samples`.
run_second_fit <- function(setup, set_up, rows, settings, engine, call) {
  # What there is to say of the data has been said.
  setup <- suppressWarnings(suppressMessages(set_up(set_fields(setup$task, rows = rows), setup$fit)))
  watched <- if (is.finite(settings$patience)) rows else rows["train"]
  run <- run_training(setup$fit, setup$samples, watched, set_fields(settings, is_second = TRUE), engine, call)
  run$samples <- setup$samples
  run
}

# The settings of a new fit, with its epochs. Where they come from a second fit, that is kept as `second`.
choose_epochs <- function(setup, set_up, settings, engine, call) {
  if (settings$validation > 0) {
    searching <- search_settings(settings, length(setup$task$rows$train))
    return(set_fields(settings, epochs = searching$epochs, patience = searching$patience))
  }
  if (!runs_in_time(setup$task)) {
    updates <- ceiling(length(setup$task$rows$train) / settings$batch_size)
    return(set_fields(settings, epochs = max(ceiling(untested_updates / updates), 3)))
  }
  second <- or_obstacle({
    rows <- held_out_rows(setup$fit, setup$task, settings, samples_to_test, call)
    run_second_fit(setup, set_up, rows, search_settings(settings, length(rows$train)), engine, call)
  })
  if (inherits(second, "error")) {
    return(set_fields(settings, epochs = 10, is_untested = settings$calibration > 0))
  }
  keeping_fit(second, call, signal_stop(second, "The trial fit", call))
  # A falling learning rate needs more epochs than the search's constant one.
  set_fields(
    settings,
    epochs = ceiling(second$kept_epoch * if (settings$schedule == "cosine") 1.5 else 1),
    second = second
  )
}

# Measures the trust and the bands of a fit that has been trained.
test_on_held_out <- function(fit, setup, set_up, settings, engine, call) {
  has_baseline <- !is.null(fit$data$baseline)
  if (isTRUE(settings$is_untested) && has_baseline) {
    fit$data$baseline$trust[] <- 0
  }
  if (settings$calibration == 0) {
    fit$data["stretch"] <- list(no_stretch(fit$model, fit_outputs(fit)))
    return(fit)
  }
  rows_for <- function(least) or_obstacle(held_out_rows(fit, setup$task, settings, least, call))
  for_bands <- if (!is.null(fit$data$stretch)) rows_for(samples_to_calibrate)
  rows <- if (has_baseline) rows_for(samples_to_test) else for_bands
  tested <- if (is.null(rows) || inherits(rows, "error")) {
    rows
  } else if (needs_second_fit(settings)) {
    again <- set_fields(settings, epochs = fit$kept_epoch, patience = Inf)
    or_obstacle(settings$second %||% run_second_fit(setup, set_up, rows, again, engine, call))
  } else {
    rlang::env(fit = fit, samples = setup$samples)
  }
  if (is.environment(tested)) {
    signal_stop(tested, "The second fit, for calibration,", call)
    if (has_baseline) {
      tested$fit$data$baseline <- measure_trust(tested$fit, tested$samples, rows$validation, engine, call)
      fit$data$baseline[c("trust", "gain")] <- tested$fit$data$baseline[c("trust", "gain")]
    }
  }
  obstacle <- Find(function(each) inherits(each, "error"), list(for_bands, tested))
  if (is.null(for_bands)) {
    fit
  } else if (!is.null(obstacle)) {
    tell_of_uncalibrated_bands(fit, obstacle)
  } else {
    stretch <- measure_stretch(tested$fit, tested$samples, rows$validation, engine, call)
    if (has_baseline) {
      stretch[, -median_level(fit), ] <- stretch[, -median_level(fit), ] * calmness(fit, setup$samples, rows$validation)
    }
    set_fields(fit, data = set_fields(fit$data, stretch = stretch, calibrated_epoch = fit$kept_epoch))
  }
}
