# Messages are cli templates: users' values go in through {}, and never into the template itself.

abort_torchmem <- function(kind, message, ..., call, .envir) {
  cli::cli_abort(
    message,
    ...,
    class = c(paste0("torchmem_error_", kind), "torchmem_error"),
    call = call,
    .envir = .envir
  )
}

abort_input <- function(message, ..., call = caller_env(), .envir = parent.frame()) {
  abort_torchmem("input", message, ..., call = call, .envir = .envir)
}

abort_build <- function(message, ..., call = caller_env(), .envir = parent.frame()) {
  abort_torchmem("build", message, ..., call = call, .envir = .envir)
}

# How LibTorch's allocators, and torchmem's, word a refusal. Lantern passes on only an error's text.
out_of_memory_text <- "out of memory|can't allocate memory|not enough memory|bad[_ ]alloc"

# Gives the exceptions of native code, R torch's included, the package's classes.
with_native_errors <- function(code, call = caller_env()) {
  on.exit(warn_of_cuda_notices())
  withCallingHandlers(code, `C++Error` = function(error) {
    text <- sub("\n(Exception raised from|frame #0:) .*", "", conditionMessage(error))
    kind <- switch(
      class(error)[[1]],
      "torchmem::InputError" = "input",
      "torchmem::r::OutOfMemory" = "memory",
      if (grepl(out_of_memory_text, text)) "memory" else "torch"
    )
    abort_torchmem(kind, "{text}", call = call, .envir = environment())
  })
}

# A value as an error message shows it.
describe <- function(x) {
  if (is.null(x)) {
    "NULL"
  } else if (is_tensor(x)) {
    "a tensor"
  } else if (is.atomic(x) && !is.object(x) && is.null(dim(x)) && length(x) %in% 1:8) {
    cli::ansi_strtrim(paste(deparse(x, control = NULL), collapse = ""), 60)
  } else {
    cli::ansi_strip(cli::format_inline("{.obj_type_friendly {x}}"))
  }
}

shape_text <- function(sizes) {
  paste0("(", paste(format(sizes, scientific = FALSE, trim = TRUE, justify = "none"), collapse = ", "), ")")
}
