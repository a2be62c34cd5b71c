# What to do about each cause. mem_diagnose() and mem_explain() share these words.

cause_titles <- c(
  healthy = "the log shows nothing wrong",
  garbage = "dead tensors pile up, because R cannot see their size",
  leak = "the loop keeps hold of more and more tensors",
  resident = "the process grows, although its tensors do not",
  spike = "one step needs far more than the others",
  fragmentation = "there is enough cached memory, but no piece of it is large enough",
  full = "tensors really fill the memory",
  limit = "a limit was reached before the device was full",
  oversized_request = "a single tensor is too large for the room that there is",
  other_process = "something else holds much of the device",
  unknown = "there is too little to go on"
)

smaller_step_advice <- c(
  "Run each batch in pieces: mem_microbatch(batch, loss_fn, model$parameters).",
  paste(
    "If one sample is too much, recompute activations: wrap each of a deep model's blocks in",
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
  resident = c(
    "Look for R objects that grow with the loop, such as a list of stored batches or predictions.",
    "Add up numbers, not tensors: total + loss keeps every step's graph, even after backward()."
  ),
  spike = c(
    "Let that batch run in pieces: mem_microbatch(batch, loss_fn, model$parameters) retries with smaller ones.",
    "Cap the size of a batch: truncate long sequences, or batch them by length."
  ),
  fragmentation = c(
    'Before torch loads, set Sys.setenv(PYTORCH_CUDA_ALLOC_CONF = "expandable_segments:True").',
    "Pad batches to a few fixed shapes, so that freed blocks fit the next ones."
  ),
  full = smaller_step_advice,
  limit = c("Raise the limit, if the device has room: mem_manage(limit = ).", smaller_step_advice),
  oversized_request = c(
    "Check the shapes at the failing line: an unintended broadcast, such as (n, 1) with (n), makes an n x n tensor.",
    "If the size is intended, work on the data in batches. Spilling cannot help, as a tensor is made in one piece."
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

# Where a platform needs other words.
platform_advice <- list(
  rocm = list(
    fragmentation = sub("CUDA", "HIP", cause_advice$fragmentation),
    other_process = sub("nvidia-smi", "rocm-smi", cause_advice$other_process)
  ),
  mps = list(
    other_process = c(
      "A Mac's GPU shares main memory. See who holds it in Activity Monitor, and close old R sessions.",
      "Pad batches to a few fixed shapes: Metal keeps a compiled graph for each, outside torch's own count."
    )
  ),
  r = list(
    limit = c(
      "This is R's limit on its own vectors, not torch's. Raise it with mem.maxVSize(), or R_MAX_VSIZE in .Renviron.",
      "Or keep less in R: read the data a batch at a time, and remove arrays once they are tensors."
    ),
    oversized_request = c(
      "This was an R vector, not a tensor. Check the sizes at the failing line.",
      "If the size is intended, work on the data in batches."
    ),
    unknown = c(
      "This was an R vector, not a tensor. Read the data a batch at a time, and avoid copies of it.",
      "If it failed in a torch loop, add mem_manage() before that: dead tensors take the same memory."
    )
  ),
  job = list(
    limit = c(
      "Add mem_manage() before the loop: in R much of what a job holds may be garbage.",
      "Give mem_manage() a limit below the job's, and the failure becomes an error for mem_diagnose().",
      "Or ask for more memory, as with sbatch --mem or docker run --memory."
    )
  )
)

spill_stop_advice <- c(
  cap = paste(
    'Raise the cap: set options(torchmem.spill_cap = ) before mem_manage(spill = "folder").',
    "By default it is half of the space that is free in that folder."
  ),
  disk = 'Free some space on that disk, or spill to another: mem_manage(spill = "folder").',
  main_memory = "Free main memory, or raise the CPU's limit: a GPU's tensors go there first.",
  mappings = "Raise vm.max_map_count with sysctl, or keep fewer small tensors, as by cutting a long sequence."
)

# `too_large` says that the request which failed was larger than the limit by itself. `spill_stop` is as in
# new_failure(), and `has_spilled` says that tensors had moved out.
advice_for <- function(cause, platform, too_large = FALSE, spill_stop = NA, has_spilled = FALSE) {
  advice <- cause_advice[[cause]]
  if (!is.na(spill_stop) && cause %in% spillable_causes) {
    return(c(spill_stop_advice[[spill_stop]], advice))
  }
  spill <- spill_advice(cause, platform, has_spilled)
  if (too_large && !is.null(spill) && can_spill(platform)) {
    return(c(advice, "Spilling cannot help, as this one tensor is larger than all the room that there is."))
  }
  platform_advice[[platform]][[cause]] %||% c(spill, advice)
}

spillable_causes <- c("full", "limit", "spike")

offload_advice <- "Keep the optimizer's state in main memory: optim_offload(optim_adam, model$parameters)."

# Spilling needs no change to the model, so it comes first wherever it would work.
spill_advice <- function(cause, platform, has_spilled = FALSE) {
  if (!cause %in% spillable_causes) {
    NULL
  } else if (!can_spill(platform)) {
    if (platform %in% c("cuda", "rocm") && cause != "spike") offload_advice
  } else if (has_spilled || is.list(the$spill)) {
    "Spilling is on, but the tensors of any one operation have to fit together."
  } else {
    remedy_action(list(name = "spill"))
  }
}

can_spill <- function(platform) {
  switch(platform, cpu = the$build$cpu_allocator, cuda = the$build$cuda_allocator, FALSE)
}

is_spilling <- function(run) {
  is.list(the$spill) || any(run$trace$spilled > 0)
}

# A remedy from rank_remedies(), in words. `is_short` says that the step has to fit.
remedy_text <- function(remedy, census, is_short) {
  actions <- vapply(remedy$parts %||% list(remedy), remedy_action, "", census)
  paste0(
    if (length(actions) > 1) "Do two things. ",
    paste(actions, collapse = " "),
    with_sizes(" That saves about %s", remedy$saves),
    if (!is_short) {
      "."
    } else if (!remedy$fits) {
      ", which is not enough alone."
    } else if (is_open_ended(census) && !identical(remedy$name, "no_grad")) {
      ", which may be enough."
    } else {
      ", which should be enough."
    }
  )
}

remedy_action <- function(remedy, census = NULL) {
  with <- remedy$parameters
  samples <- function() {
    if (is.na(with$size)) sprintf("1/%.0f of the size", 1 / with$batch_share) else sprintf("%.0f", with$size)
  }
  switch(
    remedy$name,
    broadcast = "Give both sides the same shape, as with $squeeze() or $view_as(): the broadcast looks unintended.",
    no_grad = "If this code only evaluates or samples, run it inside with_no_grad(): it records a graph for backward.",
    spill = "Let tensors move out when memory is short, with no change to the model: mem_manage(spill = TRUE).",
    microbatch = sprintf(
      "Run each batch in pieces of %s, for the same gradients: mem_microbatch(batch, loss_fn, model$parameters).",
      samples()
    ),
    checkpoint = sprintf(
      "Recompute activations: wrap each of the %.0f `%s` modules of `%s` in nn_checkpoint().",
      with$count,
      with$class,
      with$module
    ),
    smaller_batch = sprintf("Use batches of %s.", samples()),
    release = sprintf("Remove `%s`, or keep it off the device and load a batch at a time.", with$variable),
    optimizer = sprintf(
      "Use %s, which keeps %s.",
      if (with$optimizer == "optim_sgd") "optim_sgd() without momentum" else paste0(with$optimizer, "()"),
      if (with$optimizer == "optim_sgd") "no state" else "one value of state for each weight"
    ),
    freeze = sprintf(
      "Freeze %.0f%% of the weights that are trained, with $requires_grad_(FALSE), before making the optimizer.",
      100 * with$frozen_share
    )
  )
}

# For garbage that stood although memory was managed.
standing_garbage_advice <- c(
  "If the memory is needed, give mem_manage() a limit: it then collects whenever that is met, whatever the time.",
  "Or let collections take more of the time: options(torchmem.collection_budget = 0.3), before mem_manage()."
)

# For a step that no remedy makes fit.
no_room_advice <- "To make it fit, use a smaller model or smaller samples, half precision, or more memory."

new_finding <- function(cause, evidence, ..., advice, class) {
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

# The same, or NULL unless all the sizes are known.
known_sizes <- function(template, ...) {
  if (!anyNA(c(...))) with_sizes(template, ...)
}
