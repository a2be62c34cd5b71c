#' Explain an out-of-memory message
#'
#' Says in plain words what happened, and what to try. It reads the messages of
#' CUDA's caching allocator in all its wordings, of `cudaMallocAsync`, of the CPU
#' and MPS allocators, of torchmem's limit and of R itself, from R or from Python.
#' Pasted text may be wrapped, quoted, or part of a traceback.
#'
#' A message cannot tell garbage from live tensors. [mem_diagnose()] can.
#'
#' @param x A caught condition, or text of at most 1 MiB.
#' @returns A list that prints well. `$requested`, `$total`, `$allocated`,
#'   `$reserved`, `$free` and `$limit` are [bytes][torchmem_bytes], and `NA` where
#'   the message is silent. `$device` is `"cuda"`, `"cpu"` or `"mps"`. `$cause` is
#'   `"full"`, `"fragmentation"`, `"limit"`, `"oversized_request"`,
#'   `"other_process"` or `"unknown"`. `$evidence` and `$advice` are text.
#'
#'   Any other text is an error of class `torchmem_error_not_oom`.
#' @export
#' @examples
#' mem_explain("CUDA out of memory. Tried to allocate 64.00 MiB (GPU 0; 11.17 GiB total
#'   capacity; 10.76 GiB already allocated; 50.31 MiB free; 10.84 GiB reserved in total
#'   by PyTorch)")
mem_explain <- function(x) {
  message <- read_message(message_text(x))
  if (is.null(message)) {
    abort_torchmem(
      c("not_oom", "input"),
      c("This is not an out-of-memory message.", i = "Pass the caught error, or paste its whole text."),
      parent = if (inherits(x, "error")) x,
      call = rlang::current_env(),
      .envir = environment()
    )
  }
  cause <- message_cause(message)
  advice <- cause_advice[[cause]]
  if (cause == "full" && !message$python) {
    advice <- c(
      "mem_manage(), before the loop, comes first: in R much of what is allocated may be garbage.",
      advice
    )
  }
  if (cause == "full" && message$python) {
    advice <- c(
      "Use smaller batches and accumulate their gradients, or recompute activations. In R torch:",
      advice
    )
  }
  sizes <- lapply(message[c("requested", "total", "allocated", "reserved", "free", "limit")], new_bytes)
  rlang::exec(
    new_finding,
    cause,
    message_evidence(message, cause),
    !!!sizes,
    device = message$device,
    advice = advice,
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

is_out_of_memory <- function(condition) {
  !is.null(read_message(substr(iconv(conditionMessage(condition), sub = "?"), 1, 10000)))
}

# What neither this process nor free memory accounts for. Older messages leave this process's CUDA
# context in it.
held_by_others <- function(message) {
  message$total - message$free - if (is.na(message$process)) message$reserved else message$process
}

message_cause <- function(message) {
  others_share <- held_by_others(message) / message$total
  unusable <- message$reserved - message$allocated
  if (isTRUE(message$requested > message$total)) {
    "oversized_request"
  } else if (!is.na(message$limit) && !isTRUE(message$free < message$requested)) {
    if (is_fragmented(unusable, message$requested, message$limit)) "fragmentation" else "limit"
  } else if (isTRUE(others_share > if (is.na(message$process)) 0.4 else 0.25)) {
    "other_process"
  } else if (is_fragmented(unusable, message$requested, message$total)) {
    "fragmentation"
  } else if (is.na(message$total) || is.na(message$allocated)) {
    "unknown"
  } else {
    "full"
  }
}

message_evidence <- function(message, cause) {
  # A line is left out unless the message has all its sizes.
  line <- function(template, ...) if (!anyNA(c(...))) with_sizes(template, ...)
  unusable <- message$reserved - message$allocated
  c(
    paste0("An allocation failed on the ", message$device, " device."),
    line("The request was for %s.", message$requested),
    line("Tensors held %s.", message$allocated),
    line("The device has %s.", message$total),
    switch(
      cause,
      full = line(
        'Of the %s reserved, only %s was not in use, so lowering "reserved" cannot help.',
        message$reserved,
        unusable
      ),
      fragmentation = line("%s was reserved but unused, in pieces too small for the request.", unusable),
      limit = c(line("The limit was %s.", message$limit), line("%s was still free.", message$free)),
      other_process = line("Other processes held about %s.", held_by_others(message)),
      unknown = "The message does not say how full the device was."
    )
  )
}
