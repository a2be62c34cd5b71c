# The `spill` argument. The tensors are moved in src/libtorch/memory/spill.

# NULL stays NULL, and FALSE stays FALSE. Anything else becomes list(folder, cap).
check_spill <- function(spill, call = caller_env()) {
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
  cap <- getOption("torchmem.spill_cap")
  list(
    folder = if (isTRUE(spill)) tempdir(check = TRUE) else normalizePath(spill),
    cap = if (is.null(cap)) -1 else check_size(cap, arg = "options(torchmem.spill_cap)", call = call)
  )
}

# Once in a session, as a script that is meant for any machine asks for spilling in every fit.
warn_of_sampled_devices <- function(devices) {
  sampled <- names(Filter(function(device) !device$exact, devices))
  if (length(sampled) > 0 && is.null(the$has_warned_of_spilling)) {
    the$has_warned_of_spilling <- TRUE
    cli::cli_warn(
      c(
        "Tensors on {.val {sampled}} cannot be spilled: this build lacks torchmem's own allocator there.",
        i = "Their garbage is still collected.",
        i = "For a step that is too large, use {.fn mem_microbatch}, {.fn nn_checkpoint} or {.fn optim_offload}."
      ),
      class = c("torchmem_warning_spill", "torchmem_warning_build")
    )
  }
}

# Takes what check_spill() returns. Says whether the folder is held in main memory.
start_spilling <- function(spill, call = caller_env()) {
  in_memory <- with_native_errors(native_start_spilling(enc2native(spill$folder), spill$cap), call)
  the$spill <- spill
  if (the$build$has_torch) {
    introduce_tensors()
  }
  in_memory
}

# Spilling goes on where the tensors that are out have no room to come back to. Returns their size.
stop_spilling <- function(call = caller_env()) {
  if (!is.list(the$spill)) {
    return(0)
  }
  if (any(vapply(native_devices(), function(device) native_stats(device)[["outside"]], 0) > 0)) {
    collect_garbage(full = TRUE)
  }
  still_out <- with_native_errors(native_stop_spilling(), call)
  if (still_out == 0) {
    the$spill <- FALSE
  }
  still_out
}

try_to_stop_spilling <- function(call = caller_env()) {
  still_out <- stop_spilling(call)
  if (still_out > 0) {
    cli::cli_inform(
      c(
        "Spilling stays on, as {format_bytes(still_out)} of tensors have no room to come back to.",
        i = "They can be used and saved as usual. Remove some, and {.fn mem_unmanage} ends it."
      ),
      class = "torchmem_message_spill"
    )
  }
}

# As TensorKind in src/core/memory/step_log.h numbers them.
tensor_kinds <- c(weights = 0L, optimizer = 2L, other = 4L)

# A tensor can move once an operation has used it. A model that already fills the device cannot wait for that.
introduce_tensors <- function() {
  found <- search_stack(sys.nframe() - 1, thorough = TRUE)
  optimizers <- lapply(found$optimizers, optimizer_parts)
  parts <- function(name) unlist(lapply(optimizers, `[[`, name))
  tensors <- list(
    weights = c(module_table(found, character())$weights, parts("weights")),
    optimizer = c(parts("state"), found$state),
    other = found$tensors
  )
  for (kind in names(tensors)) {
    native_introduce(as.list(Filter(is_tensor_pointer, tensors[[kind]])), tensor_kinds[[kind]])
  }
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
