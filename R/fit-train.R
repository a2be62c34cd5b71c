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
  trainer <- with_native_errors(new_trainer(fit, samples, settings$memory, engine, call), call)
  withr::defer(native_trainer_free(trainer))
  run <- rlang::env(
    trainer = trainer,
    in_pieces = piece_runner(samples_at_once(fit, samples, fit$model$horizon, engine), call),
    row_weights = samples$row_weights,
    # Only a forecast that is fed back can be replaced by the truth.
    taught_leads = if (fit$model$feedback && fit$model$horizon > 1) fit$model$horizon else 0,
    first = nrow(fit$history),
    done = nrow(fit$history),
    kept_epoch = fit$kept_epoch,
    best = Inf,
    history = list(),
    memory = list()
  )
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
    native_trainer_free(trainer)
  })
  run
}

record_run <- function(fit, run, stopped, device) {
  kept <- native_trainer_kept(run$trainer)
  arrays <- lapply(kept[c("weights", "mean", "variance")], stats::setNames, names(fit$weights))
  set_fields(
    fit,
    weights = arrays$weights,
    optimizer = c(arrays[c("mean", "variance")], step = kept$step),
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
  if (keep_best && settings$resumed) {
    run$best <- min(validation_loss(run, rows$validation), Inf, na.rm = TRUE)
  }
  take_peak <- watch_peak(device$name)
  mark <- epoch_mark(device)
  if (settings$progress) {
    cli::cli_progress_bar(settings$title %||% "Fitting", total = settings$epochs)
  }
  while (run$done - run$first < settings$epochs) {
    losses <- list(loss = train_epoch(run, rows$train[sample.int(length(rows$train))], settings))
    if (length(rows$validation) > 0) {
      losses$validation_loss <- validation_loss(run, rows$validation)
    }
    if (!all(is.finite(unlist(losses))) || !native_trainer_is_finite(run$trainer)) {
      return("diverged")
    }
    now <- epoch_mark(device)
    memory <- epoch_row(run$done + 1, take_peak(), mark, now)
    memory$steps <- ceiling(length(rows$train) / settings$batch_size)
    mark <- now
    suspendInterrupts(record_epoch(run, losses, memory, keep_best))
    if (settings$progress) {
      cli::cli_progress_update(status = sprintf("loss %.3g", losses$loss))
    }
    if (run$done - max(run$kept_epoch, run$first) >= settings$patience) {
      return("early")
    }
  }
  "completed"
}

# One pass over `rows`, in that order. Returns the mean loss.
train_epoch <- function(run, rows, settings) {
  batches <- runs_of(length(rows), settings$batch_size)
  total <- 0
  for (i in seq_along(batches)) {
    batch <- rows[batches[[i]]]
    weight <- sum(run$row_weights[batch + 1])
    if (weight == 0) {
      next
    }
    done <- run$done + (i - 1) / length(batches)
    teaching <- draw_teaching(length(batch), run$taught_leads, done, settings$teacher_epochs)
    total <- total + run$in_pieces(function(piece) {
      native_trainer_differentiate(run$trainer, batch, piece, teaching, weight)
    })
    if (!is.finite(total)) {
      break
    }
    native_trainer_update(run$trainer, scheduled_rate(settings, (done - run$first) / settings$epochs), settings$clip)
  }
  total / sum(run$row_weights[rows + 1])
}

validation_loss <- function(run, rows) {
  run$in_pieces(function(piece) native_trainer_evaluate(run$trainer, rows, piece)) / sum(run$row_weights[rows + 1])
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
    native_trainer_keep(run$trainer)
    run$best <- losses$validation_loss
    run$kept_epoch <- epoch
  }
  run$history[[length(run$history) + 1]] <- c(epoch = epoch, losses)
  run$memory[[length(run$memory) + 1]] <- memory
  run$done <- epoch
}

# Adds one sample's truth and forecast at the first lead, (height, width), for plot(): the last held-out
# sample if there is one, and else the first.
with_example <- function(fit, samples, task, engine, call) {
  if (fit$model$pooled) {
    return(fit)
  }
  row <- max(0, task$rows$validation) + 1
  one <- function(view) narrow_view(view, "sample", row, 1)
  inputs <- list(x = one(samples$x), known = lapply(samples$known, one))
  forecast <- forecast_samples(fit, inputs, 1, task$start + row - 1, engine, call)
  truth <- frame_at(one(target_view((task$y %||% task$x)$view, task$span, !is.null(task$y))), 1)
  # In R's spatial order, (x, y), y points up, as image() draws it.
  layout <- fit$data$layout
  points_up <- is.null(fit$data$grid) && match("width", layout) < match("height", layout)
  grid <- grid_sizes(samples$x)
  rows <- sort(seq_len(grid[[1]]), decreasing = points_up)
  fit$example <- list(
    truth = array(truth[1, 1, 1, rows, ], grid),
    forecast = array(forecast[1, 1, median_level(fit), 1, rows, ], grid)
  )
  fit$example_time <- if (!is.null(task$x$times)) format(task$x$times[row + task$span$window])
  fit
}
