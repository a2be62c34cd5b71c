# The epochs of a fit. The trainer finds gradients and takes Adam's steps. All else happens here:
# shuffling, batches, schedules, progress, and the decision to stop.

# `finish(fit)` does what remains once all has gone well.
train_fit <- function(setup, settings, engine, finish, call = caller_env()) {
  run <- run_training(setup$fit, setup$samples, setup$task$rows, settings, engine, call)
  keeping_fit(run, call, {
    if (is.null(run$error)) {
      run$fit <- with_example(run$fit, setup$samples, setup$task, engine, call)
    }
    signal_stop(run, "Training", call)
    run$fit <- finish(run$fit)
    if (!is.null(run$fit$data$baseline)) {
      run$fit <- with_example(run$fit, setup$samples, setup$task, engine, call) # now with its trust
    }
    warn_if_useless(run$fit)
  })
  run$fit
}

# Returns the run, with the trained `fit`, the epochs `done`, and the `error` if one ended it.
run_training <- function(fit, samples, rows, settings, engine, call) {
  run <- rlang::env(
    first = nrow(fit$history),
    done = nrow(fit$history),
    initial = list(weights = fit$weights, optimizer = fit$optimizer %||% list()),
    kept_epoch = fit$kept_epoch,
    best = NULL,
    history = list(),
    memory = list(),
    epoch = NULL # see train_epoch()
  )
  state <- restore_run(settings, run) %||% run$initial
  run$learner <- local_learner(set_fields(fit, !!!state), samples, settings$memory, engine, call)
  run$keys <- names(fit$weights)
  # Only a forecast that is fed back can be replaced by the truth.
  run$taught_leads <- if (fit$model$feedback && fit$model$horizon > 1) fit$model$horizon else 0
  stopped <- tryCatch(
    with_native_errors(run_epochs(run, rows, settings, engine$device), call),
    interrupt = function(condition) "interrupted",
    error = function(error) {
      if (run$done == run$first) {
        stop(error)
      }
      run$error <- error
      if (ran_out_of_memory(error)) "memory" else "failed"
    }
  )
  suspendInterrupts({
    run$fit <- record_run(fit, run, stopped, engine$device)
    run$learner <- NULL
  })
  run
}

# The trainer's `weights` and `optimizer`, as a fit holds them.
trainer_state <- function(run, state = native_trainer_state(run$learner$trainer)) {
  arrays <- lapply(state[c("weights", "mean", "variance")], stats::setNames, run$keys)
  list(weights = arrays$weights, optimizer = c(arrays[c("mean", "variance")], step = state$step))
}

# The state that the fit gets: that with which the run began, until the trainer has kept one.
kept_state <- function(run) {
  run$initial %||% trainer_state(run, native_trainer_kept(run$learner$trainer))
}

record_run <- function(fit, run, stopped, device) {
  set_fields(
    fit,
    !!!kept_state(run),
    history = append_rows(fit$history, run$history),
    memory = append_rows(fit$memory, run$memory),
    exact = device$exact && (run$first == 0 || fit$exact),
    kept_epoch = run$kept_epoch,
    stopped = stopped,
    device = device$name,
    # Its losses are those of other data.
    constant_loss = if (run$kept_epoch > run$first) fit$constant_loss
  )
}

append_rows <- function(table, rows) {
  old <- lapply(seq_len(nrow(table)), function(i) lapply(table, `[[`, i))
  rows_to_columns(c(old, rows), names(table))
}

# Returns why it stopped.
run_epochs <- function(run, rows, settings, device) {
  keep_best <- is.finite(settings$patience)
  run$best <- run$best %||%
    min(if (keep_best && settings$resumed) validation_loss(run, rows$validation), Inf, na.rm = TRUE)
  is_patient <- function() run$done - max(run$kept_epoch, run$first) < settings$patience
  take_peak <- watch_peak(device$name)
  mark <- epoch_mark(device)
  if (settings$progress) {
    cli::cli_progress_bar(if (isTRUE(settings$is_second)) "Testing" else "Fitting", total = settings$epochs)
  }
  while (run$done - run$first < settings$epochs && is_patient()) {
    losses <- list(loss = train_epoch(run, rows$train, settings))
    if (length(rows$validation) > 0) {
      losses$validation_loss <- validation_loss(run, rows$validation)
    }
    if (!all(is.finite(unlist(losses))) || !native_trainer_is_finite(run$learner$trainer)) {
      return("diverged")
    }
    now <- epoch_mark(device)
    memory <- epoch_row(run$done + 1, take_peak(), mark, now)
    memory$steps <- ceiling(length(rows$train) / settings$batch_size)
    mark <- now
    suspendInterrupts(record_epoch(run, losses, memory, keep_best))
    save_run(settings, run)
    if (settings$progress) {
      cli::cli_progress_update(set = run$done - run$first, status = sprintf("loss %.3g", losses$loss))
    }
  }
  if (is_patient()) "completed" else "early"
}

# One pass over `rows`, in a random order. Returns the mean loss. `run$epoch` says how far it has come.
train_epoch <- function(run, rows, settings) {
  run$epoch <- run$epoch %||% list(order = rows[sample.int(length(rows))], batches = 0, sums = c(loss = 0, weight = 0))
  batches <- runs_of(length(rows), settings$batch_size)
  while (run$epoch$batches < length(batches) && is.finite(run$epoch$sums[["loss"]])) {
    batch <- run$epoch$order[batches[[run$epoch$batches + 1]]]
    done <- run$done + run$epoch$batches / length(batches)
    teaching <- draw_teaching(length(batch), run$taught_leads, done, settings$teacher_epochs)
    sums <- run$learner$sums(batch, learns = TRUE, teaching)
    if (sums[["weight"]] > 0 && is.finite(sums[["loss"]])) {
      rate <- scheduled_rate(settings, (done - run$first) / settings$epochs)
      native_trainer_update(run$learner$trainer, rate, settings$clip)
    }
    run$epoch[c("batches", "sums")] <- list(run$epoch$batches + 1, run$epoch$sums + sums)
    if (is.finite(sums[["loss"]]) && is_save_due(settings)) {
      save_run(settings, run)
    }
  }
  mean_loss(run$epoch$sums)
}

# Crops may hold no target at all.
mean_loss <- function(sums) {
  if (sums[["weight"]] > 0) sums[["loss"]] / sums[["weight"]] else 0
}

validation_loss <- function(run, rows) {
  mean_loss(run$learner$sums(rows, learns = FALSE))
}

# `progress` runs from 0 to 1.
scheduled_rate <- function(settings, progress) {
  settings$learning_rate * if (settings$schedule == "cosine") (1 + cospi(progress)) / 2 else 1
}

# (sample, lead, 1, 1, 1): 0 where the true frame is fed back and NA where the forecast is. NULL if all are.
# `done` counts epochs, with their fraction.
draw_teaching <- function(samples, leads, done, teacher_epochs) {
  if (leads > 0 && done < teacher_epochs) {
    array(
      ifelse(stats::runif(samples * leads) < 1 - done / teacher_epochs, 0, NA_real_),
      c(samples, leads, 1, 1, 1)
    )
  }
}

record_epoch <- function(run, losses, memory, keep_best) {
  epoch <- run$done + 1
  if (!keep_best || losses$validation_loss < run$best) {
    native_trainer_keep(run$learner$trainer)
    run$initial <- NULL
    run$best <- losses$validation_loss %||% Inf
    run$kept_epoch <- epoch
  }
  run$history[[length(run$history) + 1]] <- c(epoch = epoch, losses)
  run$memory[[length(run$memory) + 1]] <- memory
  run$done <- epoch
  run$epoch <- NULL
}

# Adds one sample's truth and forecast at the first lead, (height, width), for plot(): the last held-out
# sample if there is one, and else the first. A grid that is cropped gives one crop.
with_example <- function(fit, samples, task, engine, call) {
  if (fit$model$pooled) {
    return(fit)
  }
  row <- max(0, task$rows$validation)
  tile <- plan_parts(fit, samples, row, is_random = FALSE)[[1]]$tile
  context <- list(fit = fit, samples = samples, horizon = 1, first = task$start)
  forecast <- forecast_tile(context, list(rows = row, tile = tile), engine, call)
  truth <- kept_values(target_view((task$y %||% task$x)$view, task$span, !is.null(task$y)), row, tile)
  # In R's spatial order, (x, y), y points up, as image() draws it.
  layout <- fit$data$layout
  points_up <- is.null(fit$data$grid) && match("width", layout) < match("height", layout)
  grid <- dim(truth)[4:5]
  rows <- sort(seq_len(grid[[1]]), decreasing = points_up)
  fit$example <- list(
    truth = array(truth[1, 1, 1, rows, ], grid),
    forecast = array(forecast[1, 1, median_level(fit), 1, rows, ], grid)
  )
  fit$example_time <- if (!is.null(task$x$times)) format(task$x$times[row + 1 + task$span$window])
  fit
}
