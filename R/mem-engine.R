# An engine counts and manages the memory of some devices. The native one sits in LibTorch's
# allocators. The sampled one, in mem-engine-sampled.R, covers the devices that it cannot reach.
# Both are lists of the same functions.

new_engines <- function(build) {
  engines <- list()
  engines$native <- if (build$native) native_engine()
  if (!build$native || (build$has_torch && !build$has_cuda)) {
    engines$sampled <- sampled_engine(with_cpu = !build$native)
  }
  engines
}

native_engine <- function() {
  list(
    name = "native",
    devices = native_devices,
    stats = native_stats,
    reset_peak = native_reset_peak,
    release = native_release,
    collect = native_collect,
    set_limit = native_set_limit,
    mark_step = native_mark_step,
    close_epoch = native_close_epoch,
    steps = native_steps,
    clear_log = native_clear_log,
    manage = function() {
      if (the$build$has_torch && is.null(the$hooks)) {
        the$hooks <- lapply(c(FALSE, TRUE), collection_hook)
      }
      native_manage(the$hooks[[1]], the$hooks[[2]])
      arm_sentinel()
    },
    unmanage = native_unmanage
  )
}

# Called from the allocator too, between two lines of someone else's C++.
collect_garbage <- function(full) {
  suspendInterrupts(gc(verbose = FALSE, full = full))
  invisible()
}

# A tensor whose hook collects. Through it a backward thread reaches R's main thread.
collection_hook <- function(full) {
  tensor <- torch::torch_empty(0, requires_grad = TRUE)
  tensor$register_hook(function(gradient) collect_garbage(full))
  tensor
}

device_name <- function(device, call) {
  if (inherits(device, "torch_device")) {
    device <- paste(c(device$type, device$index), collapse = ":")
  }
  if (
    !is.null(device) &&
      (!rlang::is_string(device) || !grepl("^(cpu(:0)?|cuda(:(0|[1-9][0-9]?))?)$", device, useBytes = TRUE))
  ) {
    abort_input(
      '{.arg device} must be "cpu", "cuda", a name like "cuda:0", a torch device or NULL, not {describe(device)}.',
      call = call
    )
  }
  sub("^cpu:0$", "cpu", device %||% "")
}

# list(name, engine) of the device that a user means.
find_device <- function(device, call = caller_env()) {
  name <- device_name(device, call)
  sampled <- the$engines$sampled
  if (!is.null(sampled)) {
    found <- sampled$find(name)
    if (!is.null(found)) {
      return(list(name = found, engine = sampled))
    }
    if (!the$build$native) {
      abort_input("{.arg device} must be one of {sampled$devices()} here, not {name}.", call = call)
    }
  }
  list(name = with_native_errors(native_device(name), call), engine = the$engines$native)
}

known_devices <- function() {
  per_engine <- lapply(unname(the$engines), function(engine) {
    lapply(engine$devices(), function(name) list(name = name, engine = engine))
  })
  unlist(per_engine, recursive = FALSE)
}

# A function that returns the device's peak since it was last called.
watch_peak <- function(device) {
  watch <- native_watch(device)
  function() native_watch_take(watch)
}

# Where the sampled engine gets its turn in a loop without mem_step().
note_forward <- function() {
  if (!is.null(the$engines$sampled)) {
    the$engines$sampled$visit()
  }
}

resident_bytes <- function() {
  ps::ps_memory_info(ps::ps_handle())[["rss"]]
}
