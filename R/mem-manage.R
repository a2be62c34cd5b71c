#' Keep a torch loop in flat memory
#'
#' @description
#' R's collector sees a tensor as a few bytes, so dead tensors pile up until
#' memory runs out. `mem_manage()`, called once before any training or inference
#' loop, ends that on every device:
#'
#' * It measures how much of the loop's memory is live, and collects garbage
#'   before memory passes that by a sixteenth and 64 MiB. It also collects where
#'   a step ends, which it learns from `backward()`.
#' * It keeps freed blocks for reuse. R's automatic collections return those that
#'   have been idle for two steps or two seconds, and your own `gc()` returns all.
#' * With a `limit`, or when the system runs short, it empties that cache and
#'   collects. If a request still does not fit the limit, it fails with an error
#'   that can be caught, and that [mem_diagnose()] and [mem_explain()] explain.
#'
#' `mem_unmanage()` stops all this and lifts every limit, but keeps the log.
#' `with_mem_manage()` and `local_mem_manage()` manage for a while, and then
#' restore the state before. Where memory is already managed, they keep its limit,
#' its log, its spilling and its log file unless you give `limit`, `reset`, `spill`
#' or `log`.
#'
#' @details
#' The limit counts the memory that tensors reserve, and not R's own objects or
#' the libraries. So a share of a container should leave room for those. The scratch
#' space that one CPU operation takes on its worker threads may pass the limit until that
#' operation ends, because R cannot collect meanwhile.
#'
#' Collections within steps and in inference may take 15% of the time, or the
#' share that `options(torchmem.collection_budget = 0.3)` has when `mem_manage()`
#' is called. Those at the ends of steps may take another 10%, or that share if
#' you have raised it. Where that is not enough, more garbage may stand, and
#' [mem_report()] says so. That happens when steps are very fast, as on a GPU, or
#' when R holds millions of objects or strings.
#'
#' While it manages, it wraps the part of R torch that runs a
#' [torch::autograd_function()], so that this lets go of its inputs.
#'
#' The portable build (see [torchmem_sitrep()]) keeps a loop flat too, but it
#' caches little and refuses a `limit`. It cannot spill, and warns of that once: see
#' [optim_offload()] instead. While it manages, it wraps R torch's backward functions and
#' replaces its collecting callback. `mem_unmanage()` puts both back.
#'
#' @section Spilling:
#' With `spill = TRUE`, an unchanged model trains if the tensors of its largest single
#' operation fit. When a request would pass the limit or the device, and collecting does
#' not make room, other tensors move out: weights, gradients, the optimizer's state and
#' activations alike. They go from a GPU to main memory, and from there to a file, and
#' they come back when they are used. Results are the same to the bit. Nothing moves while
#' memory is ample, and [mem_report()] shows what did. A model that is larger than its
#' card has to be moved there after this call.
#'
#' It learns the order in which a loop uses its tensors. From then on it moves out what is
#' needed latest, and fetches ahead. What has not changed is not written again, but for the
#' CPU's tensors on macOS. Tensors under 4 KiB stay where they are.
#'
#' A tensor that is out can be printed, saved or used like any other, also after an error.
#' When spilling ends, all come back. If they have no room, it stays on, with a message of
#' class `torchmem_message_spill`. A request that fails in the optimizer's update may leave
#' some weights changed and others not, and its error says so.
#'
#' The file holds each living tensor that has been out of main memory. It takes at most half of
#' the space that was free in its folder, or `options(torchmem.spill_cap = "20 GiB")`. On Linux
#' it also holds at most about 28,000 tensors, unless `vm.max_map_count` is raised. At those
#' limits, or on a full disk, the request fails with an error that says so. Only you can read
#' the file, and it has no name, so it is gone however R ends.
#'
#' @section A log that outlives the process:
#' With `log = "file"`, each step, epoch and tag is written as it happens, and so
#' is the step under way whenever memory reaches a new height. After the process
#' has been killed, `mem_diagnose(mem_report("file"))` says what it was doing. The
#' file stays under 8 MiB with one GPU. It follows the running log, so it starts
#' again when that is reset, and it is closed when managing ends or R exits.
#'
#' An earlier log at that path is replaced, but one that was never closed is
#' first renamed to `file.previous`. Any other file is left alone, and so is the
#' log of a process that is still running on this machine. In those cases, and
#' when the file cannot be written, you get a message of class
#' `torchmem_message_log`, and the loop goes on. A forked process needs a `log` of
#' its own.
#'
#' @param limit The most memory that tensors may reserve on `device`: bytes, text
#'   such as `"2 GiB"`, or a share such as `"80%"`. That is a share of the card, or
#'   on the CPU of what the container or the machine allows. `NULL` for no limit.
#' @param spill `TRUE` lets tensors move out when memory runs short, to a file
#'   in [tempdir()]. A folder says where the file goes instead.
#' @param log A file to write the log to as it goes, or `NULL` for none.
#' @param device `"cpu"`, `"cuda"`, `"cuda:1"`, `"mps"` or a torch device. `NULL` means the
#'   current CUDA device where there is one, and else the CPU.
#' @param ... Must be empty.
#' @param reset Whether to start a new log for [mem_report()]. `NULL` starts one
#'   unless memory is already managed.
#' @param code The code to run.
#' @param .env The function's frame, on whose exit managing ends.
#' @returns `with_mem_manage()` returns the value of `code`. The others return,
#'   invisibly, whether memory was being managed before.
#' @seealso `vignette("memory")` for a guide to the memory tools.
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
mem_manage <- function(limit = NULL, device = NULL, ..., reset = TRUE, spill = FALSE, log = NULL) {
  check_no_dots(...)
  start_managing(limit %||% Inf, device, reset, spill %||% FALSE, check_log_path(log) %||% NA)
}

# A `limit`, a `spill` or a `log` of NULL stays as it is. A `log` of NA is no file.
start_managing <- function(limit, device, reset, spill, log, call = caller_env()) {
  check_flag(reset, call = call)
  force(log)
  for_any_device <- is.null(device)
  device <- find_device(device, call)
  limit <- if (!is.null(limit)) check_memory_limit(limit, device, call = call)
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
  spill <- check_spill(spill, call)
  native_set_budget(collection_budget(call))
  if (is.list(spill)) {
    warn_of_sampled_devices(if (for_any_device) known_devices() else stats::setNames(list(device), device$name))
    if (the$build$cpu_allocator && start_spilling(spill, call)) {
      warn_spill_in_memory(spill$folder)
    }
  }
  was_managing <- set_managing(TRUE, call)
  if (!is.null(limit)) {
    with_native_errors(native_set_limit(device$name, limit), call)
  }
  if (isFALSE(spill)) {
    try_to_stop_spilling(call)
  }
  if (!is.null(log)) {
    close_log_file()
  }
  if (reset) {
    reset_log()
  }
  if (is.character(log)) {
    open_log_file(log, device$name)
  }
  invisible(was_managing)
}

# Returns the old state.
set_managing <- function(on, call = caller_env()) {
  was_managing <- the$managing
  if (on != was_managing) {
    if (!on) {
      close_log_file()
    }
    if (!the$build$cpu_allocator) {
      watch_torch(on, call)
    }
    if (the$build$has_torch) {
      if (on) the$rechain <- unchain_autograd_functions() else the$rechain()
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
  was_managing <- set_managing(FALSE)
  try_to_stop_spilling()
  invisible(was_managing)
}

# A function that puts managing, the limits, spilling and the log file back as they are now.
manager_restorer <- function() {
  was_managing <- the$managing
  limits <- vapply(native_devices(), function(device) native_stats(device)[["limit"]], 0)
  log_file <- the$log_file
  spill <- the$spill
  function() {
    set_managing(was_managing)
    restore_log_file(log_file)
    for (device in native_devices()) {
      native_set_limit(device, min(limits[device], Inf, na.rm = TRUE))
    }
    if (!is.list(spill)) {
      try_to_stop_spilling()
    } else if (!identical(spill, the$spill)) {
      # This runs as the caller returns, and an error would lose its value.
      tryCatch(start_spilling(spill), torchmem_error_input = function(error) {
        text <- if (stop_spilling() == 0) "Spilling is now off." else "Spilling stays in another folder."
        cli::cli_warn(text, parent = error, class = "torchmem_warning_spill")
      })
    }
  }
}

#' @rdname mem_manage
#' @export
with_mem_manage <- function(code, limit = NULL, device = NULL, ..., reset = NULL, spill = NULL, log = NULL) {
  local_mem_manage(limit, device, ..., reset = reset, spill = spill, log = log)
  code
}

#' @rdname mem_manage
#' @export
local_mem_manage <- function(
  limit = NULL,
  device = NULL,
  ...,
  reset = NULL,
  .env = parent.frame(),
  spill = NULL,
  log = NULL
) {
  check_no_dots(...)
  restore <- manager_restorer()
  withr::defer(restore(), envir = .env)
  start_managing(limit, device, reset %||% !the$managing, spill, check_log_path(log))
}
