#' Keep a torch loop in flat memory
#'
#' @description
#' R's collector sees a tensor as a few bytes, so dead tensors pile up until
#' memory runs out. `mem_manage()`, called once before any training or inference
#' loop, ends that on every device:
#'
#' * It collects garbage where a step ends, which it learns from `backward()`.
#'   In a loop without one, it collects as tensors build up.
#' * It keeps freed blocks for reuse. R's automatic collections return those that
#'   have been idle for two steps or two seconds, and your own `gc()` returns all.
#' * With a `limit`, or when the system runs short, it empties that cache and
#'   collects. If a request still does not fit the limit, it fails with an error
#'   that can be caught, and that [mem_diagnose()] and [mem_explain()] explain.
#'
#' `mem_unmanage()` stops all this and lifts every limit, but keeps the log.
#' `with_mem_manage()` and `local_mem_manage()` manage for a while, and then
#' restore the state before. Where memory is already managed, they keep its limit
#' and its log unless you give `limit` or `reset`.
#'
#' @details
#' The limit counts the memory that tensors reserve, and not R's own objects or
#' the libraries.
#'
#' The portable build (see [torchmem_sitrep()]) keeps a loop flat too, but it
#' caches little and refuses a `limit`. While it manages, it wraps R torch's
#' backward functions and replaces its collecting callback. `mem_unmanage()` puts
#' both back.
#'
#' @param limit The most memory that tensors may reserve on `device`: bytes, or
#'   text such as `"2 GiB"`. `NULL` for no limit.
#' @param device `"cpu"`, `"cuda"`, `"cuda:1"`, `"mps"` or a torch device. `NULL` means the
#'   current CUDA device where there is one, and else the CPU.
#' @param ... Must be empty.
#' @param reset Whether to start a new log for [mem_report()]. `NULL` starts one
#'   unless memory is already managed.
#' @param code The code to run.
#' @param .env The function's frame, on whose exit managing ends.
#' @returns `with_mem_manage()` returns the value of `code`. The others return,
#'   invisibly, whether memory was being managed before.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' model <- torch::nn_linear(100, 1)
#' optimizer <- torch::optim_adam(model$parameters)
#'
#' mem_manage()
#' for (epoch in 1:3) {
#'   optimizer$zero_grad()
#'   loss <- model(torch::torch_randn(1000, 100))$square()$mean()
#'   loss$backward()
#'   optimizer$step()
#'   mem_epoch(loss = loss)
#' }
#' mem_unmanage()
#' mem_report()
mem_manage <- function(limit = NULL, device = NULL, ..., reset = TRUE) {
  check_no_dots(...)
  start_managing(limit %||% Inf, device, reset)
}

# A `limit` of NULL leaves the device's own as it is.
start_managing <- function(limit, device, reset, call = caller_env()) {
  limit <- if (!is.null(limit)) check_size(limit, call = call)
  check_flag(reset, call = call)
  device <- find_device(device, call)
  if (!device$exact && isTRUE(is.finite(limit))) {
    abort_build(
      c(
        "{.arg limit} needs torchmem's own allocator, which this build lacks on {device$name}.",
        i = "Without a limit, {.fn mem_manage} still keeps the loop flat.",
        i = "See {.run torchmem::torchmem_sitrep()}."
      ),
      call = call
    )
  }
  was_managing <- set_managing(TRUE, call)
  if (!is.null(limit)) {
    with_native_errors(native_set_limit(device$name, limit), call)
  }
  if (reset) {
    reset_log()
  }
  invisible(was_managing)
}

# Returns the old state.
set_managing <- function(on, call = caller_env()) {
  was_managing <- the$managing
  if (on != was_managing) {
    if (!the$build$cpu_allocator) {
      watch_torch(on, call)
    }
    the$managing <- on
    with_native_errors(native_set_managing(on), call)
  }
  if (on) {
    flush_torch_cache()
    arm_sentinel()
  }
  was_managing
}

#' @rdname mem_manage
#' @export
mem_unmanage <- function() {
  invisible(set_managing(FALSE))
}

# A function that puts managing and the limits back as they are now.
manager_restorer <- function() {
  was_managing <- the$managing
  limits <- vapply(native_devices(), function(device) native_stats(device)[["limit"]], 0)
  function() {
    set_managing(was_managing)
    for (device in native_devices()) {
      native_set_limit(device, min(limits[device], Inf, na.rm = TRUE))
    }
  }
}

#' @rdname mem_manage
#' @export
with_mem_manage <- function(code, limit = NULL, device = NULL, ..., reset = NULL) {
  local_mem_manage(limit, device, ..., reset = reset)
  code
}

#' @rdname mem_manage
#' @export
local_mem_manage <- function(limit = NULL, device = NULL, ..., reset = NULL, .env = parent.frame()) {
  check_no_dots(...)
  restore <- manager_restorer()
  withr::defer(restore(), envir = .env)
  start_managing(limit, device, reset %||% !the$managing)
}
