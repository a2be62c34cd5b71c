#' The fit that was stopped
#'
#' When an error or an interrupt ends [convlstm_fit()], the call returns nothing, but the
#' epochs that it had finished are kept. This gets them, as a fit that can forecast
#' and be resumed.
#'
#' @returns The last `convlstm_fit` of this R session that was stopped before its end.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' try(convlstm_fit(moving_beams(4), hidden_dims = 2, head = TRUE, learning_rate = 1e30))
#' convlstm_last_fit()
convlstm_last_fit <- function() {
  the$last_fit %||% abort_input("No fit has been stopped in this session.")
}

kept_text <- function(fit) {
  if (fit$kept_epoch == 0) "the initial weights" else paste("the weights of epoch", fit$kept_epoch)
}

# Raises again whatever has cut a run short. `what` names it.
signal_stop <- function(run, what, call) {
  switch(
    run$fit$stopped,
    interrupted = rlang::interrupt(),
    diverged = abort_torchmem(
      "diverged",
      c(
        "{what} has diverged: the loss stopped being finite in epoch {run$done + 1}.",
        i = "Try a lower {.arg learning_rate}, {.arg clip}, or {.code scale = TRUE}."
      ),
      call = call,
      .envir = environment()
    ),
    memory = ,
    failed = stop(run$error)
  )
}

# Evaluates `code`. If an error or an interrupt ends it, `run$fit` is kept for convlstm_last_fit().
keeping_fit <- function(run, call, code) {
  way_back <- c(i = "{.run torchmem::convlstm_last_fit()} has {kept_text(run$fit)}. Pass it as {.arg resume} to go on.")
  withCallingHandlers(
    code,
    interrupt = function(condition) {
      the$last_fit <- run$fit
      cli::cli_inform(c("Interrupted after {run$done} epoch{?s}.", way_back), class = "torchmem_interrupted")
    },
    error = function(error) {
      the$last_fit <- run$fit
      own_kind <- sub("torchmem_error_", "", grep("^torchmem_error_", class(error), value = TRUE))
      abort_torchmem(
        unique(c("stopped", own_kind, if (ran_out_of_memory(error)) "memory")),
        c("An error ended the fit after {run$done} epoch{?s}.", way_back),
        parent = error,
        fit = run$fit,
        call = call,
        .envir = environment()
      )
    }
  )
}

# A shorter fit may simply not have begun to learn.
epochs_to_judge <- 20

warn_if_useless <- function(fit) {
  if (nrow(fit$history) >= epochs_to_judge && !is.null(constant_verdict(fit))) {
    cli::cli_warn(
      c("{constant_verdict(fit)}", i = "Try another {.arg loss} or {.arg learning_rate}, or more {.arg epochs}."),
      class = "torchmem_warning_useless",
      fit = fit
    )
  }
}
