# Threads, and the forks that lose them.

# Sets LibTorch's number of threads unless `count` is 0, and returns the old one.
torch_threads <- function(count = 0) {
  if (!the$build$has_torch) {
    return(native_threads(count))
  }
  old <- torch::torch_get_num_threads()
  if (count > 0 && count != old) {
    torch::torch_set_num_threads(count)
  }
  old
}

# LibTorch for macOS has a pool of its own, whose size is fixed once it has been set or used.
can_resize_torch_threads <- function() {
  Sys.info()[["sysname"]] != "Darwin"
}

# Whether the parallel package has forked this process, as it does for mclapply() and future::multicore.
is_parallel_child <- function() {
  .Platform$OS.type == "unix" && isNamespaceLoaded("parallel") && asNamespace("parallel")$isChild()
}

abort_fork <- function(what, call) {
  abort_build(
    c(
      "{what} cannot run in a forked process, which has lost torch's threads.",
      i = "Use separate processes, as {.fn parallel::makeCluster}, callr and {.code future::multisession} make them."
    ),
    call = call
  )
}

# Sets the number of threads until `frame` exits, and returns it. NULL stands for torch's.
local_threads <- function(threads, frame) {
  count <- if (!is.null(threads)) check_count(threads, max = 1024, call = frame)
  if (native_is_forked()) {
    # LibTorch would wait for its parent's threads for ever. The kernels start new ones.
    torch_threads(1)
    if (torch_threads() > 1) {
      abort_fork("On this platform, a fit", frame)
    }
  } else if (!is.null(count) && can_resize_torch_threads()) {
    old <- torch_threads(count)
    withr::defer(torch_threads(old), envir = frame)
  }
  if (is.null(count)) {
    return(torch_threads())
  }
  own <- native_kernel_threads(count)
  withr::defer(native_kernel_threads(own), envir = frame)
  count
}
