#' Manage and record memory in luz
#'
#' A callback that runs [mem_manage()] for the length of a fit, an evaluation or a
#' prediction, and closes an epoch of [mem_report()] after each of the fit's.
#' Afterwards managing is as it was before. `mem_report(fitted)` gives the fit's
#' report, which is saved with it. Its `eval_peak` is that of each epoch's validation.
#'
#' @inheritParams mem_manage
#' @returns A `luz_callback`.
#' @export
#' @examplesIf torchmem_sitrep()$torch && rlang::is_installed("luz")
#' model <- luz::setup(torch::nn_linear, loss = torch::nnf_mse_loss, optimizer = torch::optim_adam)
#' model <- luz::set_hparams(model, in_features = 4, out_features = 1)
#' data <- list(torch::torch_randn(64, 4), torch::torch_randn(64, 1))
#' fitted <- luz::fit(model, data, epochs = 2, callbacks = list(luz_callback_memory()))
#' mem_report(fitted)
luz_callback_memory <- function(limit = NULL, device = NULL, spill = NULL, log = NULL) {
  need_torch("`luz_callback_memory()`")
  if (!rlang::is_installed("luz")) {
    abort_build("{.fn luz_callback_memory} needs the luz package, which is not installed.")
  }
  device <- find_device(device)
  limit <- if (!is.null(limit)) check_memory_limit(limit, device)
  check_spill(spill)
  log <- check_log_path(log)
  luz::luz_callback(
    "torchmem_callback",
    initialize = function(limit, device, spill, log) {
      self$limit <- limit
      self$device <- device
      self$spill <- spill
      self$log <- log
    },
    on_fit_begin = function() {
      manage_luz_call(self, reset = NULL)
      self$earlier <- close_earlier_epochs(self$device)
    },
    on_valid_begin = function() manage_luz_call(self, reset = FALSE),
    on_predict_begin = function() manage_luz_call(self, reset = FALSE),
    on_train_batch_end = function() mem_step(),
    on_epoch_end = function() mem_epoch(),
    on_fit_end = function() log_luz_reports(self),
    parent_env = topenv()
  )(limit, device$name, spill, log)
}

# Manages until the luz function that runs `callback` exits. It calls no hook after an error.
manage_luz_call <- function(callback, reset) {
  if (isTRUE(callback$active)) {
    return(invisible())
  }
  frame <- luz_frame(callback) %||% globalenv()
  local_mem_manage(
    callback$limit,
    callback$device,
    reset = reset,
    .env = frame,
    spill = callback$spill,
    log = callback$log
  )
  callback$active <- TRUE
  withr::defer(callback$active <- FALSE, envir = frame)
}

# How many epochs the running log has from before this fit. Steps that are in none get one.
close_earlier_epochs <- function(device) {
  closed <- the$log$marks[[device]][["steps"]] %||% 0
  if (native_stats(device)[["steps"]] > closed) mem_epoch() else the$log$epoch
}

log_luz_reports <- function(callback) {
  context <- luz_context(callback)
  for (by in c("epoch", "step")) {
    context$log(
      "torchmem",
      by,
      list(session_report(by, find_device(callback$device), callback$earlier)),
      index = 1,
      append = FALSE
    )
  }
}

luz_report <- function(fitted, by, call = caller_env()) {
  fitted$records$torchmem[[by]][[1]][[1]] %||%
    abort_input(
      c(
        "{.arg x} is a luz fit that has no report.",
        i = "Fit it with {.fn luz_callback_memory} among its callbacks."
      ),
      call = call
    )
}
