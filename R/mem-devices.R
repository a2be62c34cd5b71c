# The native manager, and the devices whose memory it follows.

start_memory <- function() {
  the$managing <- FALSE
  the$hooks <- if (the$build$has_torch && the$build$cpu_allocator) lapply(0:2, collection_hook)
  native_connect(as.list(the$hooks))
  native_connect_phases(TRUE)
  if (!is.null(the$hooks)) {
    the$census_hook <- census_hook()
    native_connect_census(the$census_hook)
  }
  reset_log(devices = list())
}

# The library stays loaded after the namespace has gone, and must no longer call into it.
stop_memory <- function() {
  set_managing(FALSE)
  stop_spilling()
  native_disconnect()
  native_connect_phases(FALSE)
  if (!is.null(the$census_hook)) {
    native_connect_census(NULL)
  }
}

# Versions of R torch after 0.17 keep freed CPU blocks in a cache of their own, behind ours.
flush_torch_cache <- function() {
  flush <- if (the$build$has_torch) torch_function("cpu_cache_flush")
  if (!is.null(flush)) {
    flush()
  }
}

# NULL where this version of R torch has none of that name.
torch_function <- function(name) {
  get0(name, asNamespace("torch"), inherits = FALSE)
}

cuda_devices <- function() {
  if (the$build$has_torch && torch::cuda_is_available()) {
    paste0("cuda:", seq_len(torch::cuda_device_count()) - 1L)
  }
}

device_name <- function(device, call) {
  if (inherits(device, "torch_device")) {
    device <- paste(c(device$type, device$index), collapse = ":")
  }
  pattern <- "^((cpu|mps)(:0)?|cuda(:(0|[1-9][0-9]?))?)$"
  if (!is.null(device) && (!rlang::is_string(device) || !grepl(pattern, device, useBytes = TRUE))) {
    abort_input(
      '{.arg device} must be a name such as "cpu", "cuda", "cuda:1" or "mps", or a device, not {describe(device)}.',
      call = call
    )
  }
  sub("^(cpu|mps):0$", "\\1", device %||% "")
}

# list(name, exact) of the device that a user means.
find_device <- function(device, call = caller_env()) {
  with_native_errors(native_device(device_name(device, call)), call)
}

# Those that have been used or asked about, and the default one, by name.
known_devices <- function() {
  find_device(NULL)
  lapply(stats::setNames(nm = native_devices()), native_device)
}

# A function that returns the device's peak since it was last called.
watch_peak <- function(device) {
  watch <- native_watch(device)
  function() native_watch_take(watch)
}
