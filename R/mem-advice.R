# What to do about each cause. mem_diagnose() and mem_explain() share these words.

smaller_step_advice <- c(
  "Run each batch in pieces: mem_microbatch(batch, loss_fn, model$parameters).",
  paste(
    "If one sample is too much, recompute activations: wrap each block in",
    'nn_checkpoint(), or use nn_convlstm(memory = "recompute").'
  ),
  paste(
    "mem_estimate(model, input, budget = ) gives the largest batch that fits, and",
    "mem_profile() shows which modules take the memory."
  )
)

cause_advice <- list(
  healthy = "Nothing to change.",
  garbage = c(
    "Add mem_manage() before the loop.",
    "If memory still climbs after that, diagnose again: a leak may be hiding under the garbage."
  ),
  leak = c(
    "Add up numbers, not tensors: total <- total + loss$item(), not total + loss.",
    "Store outputs as R arrays, outputs[[i]] <- as.array(output), or at least as output$detach().",
    "Detach a state that is carried between steps: state <- lapply(state, function(part) part$detach()).",
    "Run evaluation inside with_no_grad()."
  ),
  spike = c(
    "Let that batch run in pieces: mem_microbatch(batch, loss_fn, model$parameters) retries with smaller ones.",
    "Or cap its size: truncate long sequences, or batch them by length."
  ),
  fragmentation = c(
    'Before torch loads, set Sys.setenv(PYTORCH_CUDA_ALLOC_CONF = "expandable_segments:True").',
    "Pad batches to a few fixed shapes, so that freed blocks fit the next ones."
  ),
  full = smaller_step_advice,
  limit = c("Raise the limit, if the device has room: mem_manage(limit = ).", smaller_step_advice),
  oversized_request = c(
    "Check the shapes at the failing line: an unintended broadcast, such as (n, 1) with (n), makes an n x n tensor.",
    "If the size is intended, work on the data in batches."
  ),
  other_process = c(
    "Run nvidia-smi to see who holds the card. Close old R sessions, or choose another card.",
    "In an R session that must stay open, mem_release() gives back its cache."
  ),
  unknown = c(
    "Add mem_manage() before the loop, which rules out garbage.",
    "If it fails again, call mem_diagnose() straight afterwards."
  )
)

cause_titles <- c(
  healthy = "memory use is steady",
  garbage = "dead tensors pile up, because R cannot see their size",
  leak = "the loop keeps hold of more tensors at every step",
  spike = "one step needs far more than the others",
  fragmentation = "there is enough cached memory, but no piece of it is large enough",
  full = "tensors really fill the memory",
  limit = "a limit was reached before the device was full",
  oversized_request = "a single tensor is larger than the whole device",
  other_process = "something else holds much of the card",
  unknown = "there is too little to go on"
)

new_finding <- function(cause, evidence, ..., advice = cause_advice[[cause]], class) {
  structure(
    list(cause = cause, ..., evidence = evidence, advice = advice),
    class = c(class, "torchmem_finding")
  )
}

#' @export
print.torchmem_finding <- function(x, ...) {
  bullets <- function(lines) strwrap(paste("*", lines), width = min(getOption("width"), 100), exdent = 2)
  writeLines(c(
    paste0("Cause: ", x$cause, " (", cause_titles[[x$cause]], ")"),
    "",
    "Evidence:",
    bullets(x$evidence),
    "",
    "What to try:",
    bullets(x$advice)
  ))
  invisible(x)
}

# sprintf() with sizes in place of each %s.
with_sizes <- function(template, ...) {
  do.call(sprintf, c(list(template), lapply(list(...), format_bytes)))
}

# Cached memory that would have held the request, and is a real share of the device.
is_fragmented <- function(unusable, requested, total) {
  isTRUE(unusable >= requested && unusable >= 0.15 * total)
}
