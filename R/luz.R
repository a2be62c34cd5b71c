#' Manage and record memory in luz
#'
#' A callback that runs [mem_manage()] for the length of a fit, an evaluation or a
#' prediction, and closes an epoch of [mem_report()] after each of the fit's.
#' Afterwards managing is as it was before, and the log is kept.
#'
#' @inheritParams mem_manage
#' @returns A `luz_callback`.
#' @export
#' @examplesIf torchmem_sitrep()$torch && rlang::is_installed("luz")
#' model <- luz::setup(torch::nn_linear, loss = torch::nnf_mse_loss, optimizer = torch::optim_adam)
#' model <- luz::set_hparams(model, in_features = 4, out_features = 1)
#' data <- list(torch::torch_randn(64, 4), torch::torch_randn(64, 1))
#' fitted <- luz::fit(model, data, epochs = 2, callbacks = list(luz_callback_memory()))
#' mem_report()
luz_callback_memory <- function(limit = NULL, device = NULL) {
  need_torch("`luz_callback_memory()`")
  if (!rlang::is_installed("luz")) {
    abort_build("{.fn luz_callback_memory} needs the luz package, which is not installed.")
  }
  limit <- if (!is.null(limit)) check_size(limit)
  device <- find_device(device)$name
  luz::luz_callback(
    "torchmem_callback",
    initialize = function(limit, device) {
      self$limit <- limit
      self$device <- device
    },
    on_fit_begin = function() manage_luz_call(self, reset = TRUE),
    on_valid_begin = function() manage_luz_call(self, reset = FALSE),
    on_predict_begin = function() manage_luz_call(self, reset = FALSE),
    on_train_batch_end = function() mem_step(),
    on_valid_batch_end = function() note_forward(),
    on_predict_batch_end = function() note_forward(),
    on_epoch_end = function() mem_epoch(),
    parent_env = topenv()
  )(limit, device)
}

# Manages until the luz function that runs `callback` exits. It calls no hook after an error.
manage_luz_call <- function(callback, reset) {
  if (isTRUE(callback$active)) {
    return(invisible())
  }
  frame <- luz_frame(callback) %||% globalenv()
  local_mem_manage(callback$limit, callback$device, reset = reset, .env = frame)
  callback$active <- TRUE
  withr::defer(callback$active <- FALSE, envir = frame)
}
