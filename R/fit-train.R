# The epochs of a fit. Mini-batches, gradients and Adam are native; what needs R happens here,
# between epochs: shuffling, progress, interrupts and the decision to stop.

train_fit <- function(fit, views, rows, settings, device, memory, call = caller_env()) {
  trainer <- with_native_errors(
    call = call,
    native_trainer(
      native_network(fit, device$name, memory, call),
      views$x,
      drop_time(views$y),
      fit$optimizer,
      settings$batch_size,
      settings$learning_rate,
      settings$clip
    )
  )
  withr::defer(native_trainer_free(trainer))

  run <- rlang::env(
    done = max(0, fit$history$epoch),
    kept_epoch = fit$kept_epoch,
    best = Inf,
    history = list(),
    memory = list()
  )
  fit$stopped <- tryCatch(
    with_native_errors(run_epochs(trainer, run, rows, settings, device), call),
    interrupt = function(condition) "interrupted"
  )
  suspendInterrupts({
    kept <- native_trainer_kept(trainer)
    arrays <- lapply(kept[c("weights", "mean", "variance")], stats::setNames, names(fit$weights))
    fit$weights <- arrays$weights
    fit$optimizer <- c(arrays[c("mean", "variance")], step = kept$step)
    fit$history <- append_rows(fit$history, run$history)
    fit$memory <- append_rows(fit$memory, run$memory)
    fit$kept_epoch <- run$kept_epoch
    fit$device <- device$name
  })
  report_stop(fit, run$done)
  fit
}

append_rows <- function(table, rows) {
  old <- lapply(seq_len(nrow(table)), function(i) lapply(table, `[[`, i))
  rows_to_columns(c(old, rows), names(table))
}

# Returns why it stopped.
run_epochs <- function(trainer, run, rows, settings, device) {
  take_peak <- watch_peak(device$name)
  mark <- epoch_mark(device)
  first <- run$done
  if (settings$progress) {
    cli::cli_progress_bar("Fitting", total = settings$epochs)
  }
  for (epoch in first + seq_len(settings$epochs)) {
    losses <- list(loss = native_trainer_run(trainer, rows$train[sample.int(length(rows$train))], TRUE))
    if (length(rows$validation) > 0) {
      losses$validation_loss <- native_trainer_run(trainer, rows$validation, FALSE)
    }
    if (!all(is.finite(unlist(losses)))) {
      return("diverged")
    }
    now <- epoch_mark(device)
    memory <- epoch_row(epoch, take_peak(), mark, now)
    memory$steps <- ceiling(length(rows$train) / settings$batch_size)
    mark <- now
    suspendInterrupts(record_epoch(trainer, run, losses, memory, keep_best = is.finite(settings$patience)))
    if (settings$progress) {
      cli::cli_progress_update(status = sprintf("loss %.3g", losses$loss))
    }
    if (epoch - max(run$kept_epoch, first) >= settings$patience) {
      return("early")
    }
  }
  "completed"
}

record_epoch <- function(trainer, run, losses, memory, keep_best) {
  run$done <- run$done + 1
  if (!keep_best || losses$validation_loss < run$best) {
    native_trainer_keep(trainer)
    run$best <- losses$validation_loss
    run$kept_epoch <- run$done
  }
  run$history[[length(run$history) + 1]] <- c(epoch = run$done, losses)
  run$memory[[length(run$memory) + 1]] <- memory
}

kept_text <- function(fit) {
  if (fit$kept_epoch == 0) "the initial weights" else paste("the weights of epoch", fit$kept_epoch)
}

report_stop <- function(fit, done) {
  if (fit$stopped == "interrupted") {
    cli::cli_inform(
      "Interrupted after {done} epoch{?s}. The fit has {kept_text(fit)}.",
      class = "torchmem_interrupted"
    )
  } else if (fit$stopped == "diverged") {
    cli::cli_warn(
      c(
        "The loss stopped being finite in epoch {done + 1}. The fit has {kept_text(fit)}.",
        i = "Try a lower {.arg learning_rate}, {.arg clip}, or {.code scale = TRUE}."
      ),
      class = "torchmem_warning_diverged"
    )
  }
}
