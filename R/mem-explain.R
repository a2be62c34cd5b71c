#' Explain an out-of-memory message
#'
#' Says in plain words what happened, and what to try on that platform. It reads the
#' messages of CUDA's caching allocator in all its wordings, of `cudaMallocAsync` and
#' cuDNN, of the ROCm, MPS and CPU allocators, of torchmem's limit, of Slurm and
#' containers, and of R itself in any language. They may come from R or from Python,
#' and pasted text may be wrapped, quoted, or part of a traceback.
#'
#' A message cannot tell garbage from live tensors. [mem_diagnose()] can.
#'
#' @param x A caught condition, or text of at most 1 MiB.
#' @returns A list that prints well. `$requested`, `$total`, `$allocated`,
#'   `$reserved`, `$free` and `$limit` are [bytes][torchmem_bytes], and `NA` where
#'   the message is silent. `$device` is `"cuda"` (for ROCm too), `"cpu"` or `"mps"`.
#'   `$cause` is `"full"`, `"fragmentation"`, `"limit"`, `"oversized_request"`,
#'   `"other_process"` or `"unknown"`. `$evidence` and `$advice` are text.
#'
#'   Any other text is an error of class `torchmem_error_not_oom`.
#' @export
#' @examples
#' mem_explain("CUDA out of memory. Tried to allocate 64.00 MiB (GPU 0; 11.17 GiB total
#'   capacity; 10.76 GiB already allocated; 50.31 MiB free; 10.84 GiB reserved in total
#'   by PyTorch)")
mem_explain <- function(x) {
  failure <- read_message(message_text(x))
  if (is.null(failure)) {
    abort_torchmem(
      c("not_oom", "input"),
      c("This is not an out-of-memory message.", i = "Pass the caught error, or paste its whole text."),
      parent = if (inherits(x, "error")) x,
      call = rlang::current_env(),
      .envir = environment()
    )
  }
  cause <- failure_cause(failure)
  evidence <- c(
    paste0("An allocation failed on the ", platforms[[failure$platform]], " device."),
    known_sizes("The request was for %s.", failure$requested),
    known_sizes("Tensors held %s.", failure$allocated),
    if (failure$platform != "r") known_sizes("The device has %s.", failure$total),
    failure_evidence(failure, cause),
    spill_stop_evidence(failure$spill_stop, failure$spill_cap)
  )
  rlang::exec(
    new_finding,
    cause,
    evidence,
    !!!lapply(failure[c("requested", "total", "allocated", "reserved", "free", "limit")], new_bytes),
    device = platforms[[failure$platform]],
    advice = message_advice(failure, cause),
    class = "torchmem_explanation"
  )
}

message_text <- function(x, call = caller_env()) {
  text <- if (inherits(x, "condition")) conditionMessage(x) else x
  if (!is.character(text)) {
    abort_input("{.arg x} must be a condition or text, not {describe(x)}.", call = call)
  }
  text <- text[!is.na(text)]
  size <- sum(nchar(text, "bytes") + 1)
  if (size > longest_message + 1) {
    abort_input(
      c(
        "{.arg x} must be at most {format_bytes(longest_message)} of text, not {format_bytes(size)}.",
        i = "Paste only the lines around the error."
      ),
      call = call
    )
  }
  paste(text, collapse = "\n")
}

dwarfs_tensors <- function(failure) {
  failure$has_broadcast || isTRUE(failure$requested > 8 * failure$allocated)
}

message_advice <- function(failure, cause) {
  if (cause == "unknown" && has_room_to_spare(failure)) {
    return(c(
      "Check main memory and, on Windows, the size of the page file: the driver needs them for every block.",
      "Another process may have held the card at that moment. If it fails again, restart, or update the driver."
    ))
  }
  too_large <- !failure$python && isTRUE(failure$requested > failure$limit)
  advice <- advice_for(cause, failure$platform, too_large, failure$spill_stop)
  if (cause %in% c("full", "limit") && dwarfs_tensors(failure)) {
    advice <- c(cause_advice$oversized_request[[1]], advice)
  }
  if (failure$python) {
    advice <- setdiff(advice, spill_advice(cause, failure$platform))
    in_python <- "Use smaller batches and accumulate their gradients, or recompute activations. In R torch:"
    c(if (cause %in% c("full", "limit", "unknown")) in_python, advice)
  } else {
    in_r <- "mem_manage(), before the loop, comes first: in R much of what is allocated may be garbage."
    c(if (cause == "full" && is.na(failure$spill_stop)) in_r, advice)
  }
}
