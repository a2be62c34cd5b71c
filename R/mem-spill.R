# The `spill` argument. The tensors are moved in src/libtorch/memory/spill.

# NULL stays NULL, and FALSE stays FALSE. Anything else becomes list(folder, cap).
check_spill <- function(spill, device, call = caller_env()) {
  if (is.null(spill) || isFALSE(spill)) {
    return(spill)
  }
  is_text <- rlang::is_string(spill) && validEnc(spill) && nchar(spill, "bytes") <= 1000
  if (!isTRUE(spill) && !(is_text && dir.exists(spill))) {
    abort_input(
      "{.arg spill} must be TRUE, FALSE or a folder that exists, not {describe(spill)}.",
      call = call
    )
  }
  if (!device$exact) {
    abort_build(
      c(
        "{.arg spill} needs torchmem's own allocator, which this build lacks on {device$name}.",
        i = "Run each batch in pieces with {.fn mem_microbatch}.",
        i = if (device$name == "cpu" || the$build$cpu_allocator) "Or wrap blocks in {.fn nn_checkpoint}.",
        i = "See {.run torchmem::torchmem_sitrep()}."
      ),
      call = call
    )
  }
  cap <- getOption("torchmem.spill_cap")
  list(
    folder = if (isTRUE(spill)) tempdir(check = TRUE) else normalizePath(spill),
    cap = if (is.null(cap)) -1 else check_size(cap, arg = "options(torchmem.spill_cap)", call = call)
  )
}

warn_of_sampled_devices <- function(devices) {
  sampled <- names(Filter(function(device) !device$exact, devices))
  if (length(sampled) > 0) {
    cli::cli_warn(
      c(
        "Tensors on {.val {sampled}} will not be spilled: this build lacks torchmem's own allocator there.",
        i = "There, run each batch in pieces with {.fn mem_microbatch}, or wrap blocks in {.fn nn_checkpoint}.",
        i = 'To spill on the CPU alone, say {.code device = "cpu"}.'
      ),
      class = c("torchmem_warning_spill", "torchmem_warning_build")
    )
  }
}

# Takes what check_spill() returns. Says whether the folder is held in main memory.
set_spilling <- function(spill, call = caller_env()) {
  in_memory <- FALSE
  if (is.list(spill)) {
    in_memory <- with_native_errors(native_start_spilling(enc2native(spill$folder), spill$cap), call)
  } else if (is.list(the$spill)) {
    native_stop_spilling()
  }
  the$spill <- spill
  in_memory
}

warn_spill_in_memory <- function(folder) {
  cli::cli_warn(
    c(
      "{.file {folder}} is held in main memory, so spilling there cannot relieve the machine.",
      i = 'Name a folder on a disk: {.code mem_manage(spill = "folder")}.'
    ),
    class = "torchmem_warning_spill"
  )
}
