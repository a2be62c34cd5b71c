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
#'   that can be caught, and that [mem_explain()] reads.
#'
#' `mem_unmanage()` stops all this and lifts every limit, but keeps the log.
#' `with_mem_manage()` and `local_mem_manage()` manage for a while, and then
#' restore the state before.
#'
#' @details
#' The limit counts the memory that tensors reserve, and not R's own objects or
#' the libraries.
#'
#' The portable build (see [torchmem_sitrep()]) has no cache and no limit, and
#' collects only in [mem_step()], [mem_epoch()] and calls of [nn_convlstm()].
#'
#' @param limit The most memory that tensors may reserve on `device`: bytes, or
#'   text such as `"2 GiB"`. `NULL` for no limit.
#' @param device `"cpu"`, `"cuda"`, `"cuda:1"` or a torch device. `NULL` means the
#'   current CUDA device where there is one, and else the CPU.
#' @param ... Must be empty.
#' @param reset Whether to start a new log for [mem_report()].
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
  start_managing(limit, device, reset)
}

start_managing <- function(limit, device, reset, call = caller_env()) {
  limit <- if (is.null(limit)) Inf else check_size(limit, call = call)
  check_flag(reset, call = call)
  device <- find_device(device, call)
  if (is.finite(limit) && is.null(device$engine$set_limit)) {
    abort_build(
      c(
        "{.arg limit} needs torchmem's own allocator, which this build lacks on {device$name}.",
        i = "See {.run torchmem::torchmem_sitrep()}."
      ),
      call = call
    )
  }
  was_managing <- the$managing
  for (engine in the$engines) {
    engine$manage()
  }
  the$managing <- TRUE
  set_limit(device, limit, call)
  if (reset) {
    reset_log()
  }
  invisible(was_managing)
}

set_limit <- function(device, limit, call = caller_env()) {
  if (!is.null(device$engine$set_limit)) {
    with_native_errors(device$engine$set_limit(device$name, limit), call)
  }
}

#' @rdname mem_manage
#' @export
mem_unmanage <- function() {
  was_managing <- the$managing
  the$managing <- FALSE
  for (engine in the$engines) {
    engine$unmanage()
  }
  invisible(was_managing)
}

# A function that puts managing and the limits back as they are now.
manager_restorer <- function() {
  was_managing <- the$managing
  limit_of <- function(device) device$engine$stats(device$name)[["limit"]]
  limited <- Filter(function(device) is.finite(limit_of(device)), known_devices())
  limits <- lapply(limited, limit_of)
  function() {
    if (!was_managing) {
      return(mem_unmanage())
    }
    start_managing(NULL, "cpu", reset = FALSE)
    lapply(known_devices(), set_limit, limit = Inf)
    Map(set_limit, limited, limits)
  }
}

#' @rdname mem_manage
#' @export
with_mem_manage <- function(code, limit = NULL, device = NULL, ..., reset = TRUE) {
  local_mem_manage(limit, device, ..., reset = reset)
  code
}

#' @rdname mem_manage
#' @export
local_mem_manage <- function(limit = NULL, device = NULL, ..., reset = TRUE, .env = parent.frame()) {
  check_no_dots(...)
  restore <- manager_restorer()
  withr::defer(restore(), envir = .env)
  start_managing(limit, device, reset)
}
