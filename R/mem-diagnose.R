#' Find out why a loop's memory grows, or ran out
#'
#' Reads a report, names the cause, and gives the evidence and the line to change.
#' Call it straight after the loop, or after catching its error. To tell garbage
#' from live tensors it collects in full, until that frees nothing more, if the report is of the running
#' log and no step has ended since. Only then does it also look for the variables
#' that hold a leak, as [mem_holders()] does.
#'
#' | `$cause` | What the log shows |
#' |---|---|
#' | `leak` | What survives a full collection has grown, by more than two single steps explain. It takes 9 steps. |
#' | `garbage` | Over 64 MiB, and over half of what is live, was dead. With [mem_manage()], over their sum was. |
#' | `spike` | One step needed twice the usual, or failed after at least 5 that fitted. |
#' | `fragmentation` | A CUDA request failed, although split segments held enough. |
#' | `oversized_request` | One request was larger than the device, or than a nearly unused limit, or was a broadcast. |
#' | `other_process` | A CUDA request failed, and others hold over 40% of the card. |
#' | `full` | Live tensors fill the limit or the device, or 90% of it. |
#' | `resident` | The process keeps growing, by over 64 MiB more than its tensors. |
#' | `unknown` | There are no steps or epochs, or memory grew and the log cannot tell why. |
#' | `healthy` | None of these. |
#'
#' Growth that begins with the loop and then levels off, as the history of
#' `optim_lbfgs()` does, is `healthy`, and so is a request that [mem_microbatch()]
#' recovered from. The evidence mentions both. Where figures are sampled (see
#' [mem_stats()]), it says what they cannot show.
#'
#' If spilling had stopped when memory ran out, the evidence and the advice name what
#' stopped it: the file's cap, its disk, or main memory. For a loop that spills, the evidence says what
#' moves, and the advice says when accumulating gradients over more batches would move less.
#'
#' A report from a file that breaks off, as when the process was killed, is never
#' `healthy`. If main memory had run out, it is `full`, `oversized_request`,
#' `resident` or `other_process`, by what had filled it.
#'
#' @section What held the memory:
#' While [mem_manage()] is on, a failure and a loop's peak are split into weights,
#' gradients, optimizer state, activations, other tensors and garbage. The diagnosis
#' names the phase, the module and your own call, with its file and line if R kept the
#' source, as `source(keep.source = TRUE)` does. The out-of-memory error names them too.
#' A backward pass knows a module only by its weights, so there it is the nearest that has any.
#'
#' A peak that recurs is caught to within 3%, and a single one to within an eighth, or
#' 4 MiB. A loop that grows by less than that has no split. Nor has a report of an earlier
#' log, a file or a fit. The portable build does not see requests: it gives the weights,
#' gradients, optimizer state and other tensors that it finds after the loop.
#'
#' @section Remedies:
#' When a step does not fit, the advice is worked out from that split. Faults in the
#' code come first, then the remedies that should be enough, the least intrusive first,
#' and then the others by what they save. If only two together are enough, they are one
#' remedy, such as `"spill+microbatch"`. The savings are estimates, as the rest of a step that
#' failed was never seen.
#'
#' | `remedy` | What to do | `parameters` |
#' |---|---|---|
#' | `broadcast` | Give two operands the same shape. | `shapes` |
#' | `no_grad` | Evaluate or sample inside `with_no_grad()`. | |
#' | `spill` | Use `mem_manage(spill = TRUE)`. | |
#' | `microbatch` | Use [mem_microbatch()]. | `size`, `batch_share` |
#' | `checkpoint` | Wrap the like children of a module in [nn_checkpoint()]. | `module`, `class`, `count` |
#' | `smaller_batch` | Use a smaller batch. | `size`, `batch_share` |
#' | `release` | Remove a variable, or keep it off the device. | `variable` |
#' | `optimizer` | Use an optimizer with less state. | `optimizer` |
#' | `freeze` | Train fewer weights. | `frozen_share` |
#'
#' A `size` takes the first dimension of the model's input for the batch, and is `NA` if that was not seen.
#'
#' @param report A report from [mem_report()].
#' @returns A list that prints well, with `$cause`, `$evidence` and `$advice`. For
#'   a leak it has `$growth`, in bytes a step, and `$steps_left`, which is `Inf` if
#'   the leak has stopped, and the names of its `$holders`. For a spike it has
#'   `$step`, and that step's `$tags` from [mem_step()].
#'
#'   Where the memory could be split, `$split` is a data frame of each `kind` and its
#'   `size`. `$where` is a list of the `step`, `phase`, `module`, `call`, `file` and `line`,
#'   with `NA` for what is not known. The phase is `"forward"`, `"backward"`, `"update"`,
#'   `"evaluation"`, or `"setup"` while a module is made. `$remedies` is a data frame, best
#'   first, of each `remedy`, what it `saves`, whether the step then `fits`, its
#'   `parameters` and its `advice`.
#' @export
#' @examplesIf torchmem_sitrep()$build == "full"
#' model <- torch::nn_linear(256, 256)
#' total <- 0
#' with_mem_manage(for (step in 1:30) {
#'   total <- total + model(torch::torch_randn(512, 256))$tanh()$mean()
#'   mem_step()
#' })
#' mem_diagnose()
mem_diagnose <- function(report = mem_report()) {
  if (!inherits(report, "torchmem_report") || is.null(attr(report, "about"))) {
    abort_input("{.arg report} must be a whole report from {.fn mem_report}, not {describe(report)}.")
  }
  diagnose_report(report, settled_bytes(attr(report, "about")), parent.frame())
}

# Variables are searched only if there is a `caller`, from whose point of view.
diagnose_report <- function(report, settled, caller = NULL) {
  run <- read_run(report, settled)
  ending <- attr(report, "about")$ending
  census <- run_census(report, run)
  if (!is.null(run)) {
    run$census <- census
  }
  found <- if (is.null(run)) {
    find_shortage(ending) %||%
      find_cut(ending) %||%
      verdict("unknown", "The report has no steps or epochs.", advice = marking_advice)
  } else {
    find_cause(run, ending)
  }
  blamed <- if (!is.null(caller)) blame_holders(run, found$cause, caller)
  if (isTRUE(blamed$is_optimizer)) {
    # An optimizer's state is bounded, however long it takes to fill.
    run$climb$is_history <- TRUE
    found <- find_cause(run, ending)
  }
  found$holders <- blamed$holders
  # The moment at which memory ran out, if it did.
  last <- run$failure %||% if (ran_short(ending)) ending
  spill_stop <- logged_spill_stop(last$spill_stop)
  split <- explain_split(report, run, census, found$cause)
  found[c("split", "where", "remedies")] <- list(split$split, split$where, split$remedies)
  found$evidence <- c(
    found$evidence,
    split$evidence,
    spill_text(run$steps),
    spill_stop_evidence(spill_stop, last$spill_cap),
    blamed$evidence,
    ending_text(ending),
    if (!is.null(run)) run_notes(run, found$cause)
  )
  found$advice <- diagnosis_advice(found, split, run, device_type(attr(report, "about")$device), spill_stop)
  faster <- if (is.null(last)) accumulation_advice(run$steps)
  if (!is.null(faster)) {
    found$advice <- c(setdiff(found$advice, cause_advice$healthy), faster)
  }
  found$more_advice <- NULL
  rlang::exec(new_finding, !!!found, class = "torchmem_diagnosis")
}

# Remedies that were worked out from the split take the place of the cause's general advice, or else come before it.
diagnosis_advice <- function(found, split, run, platform, spill_stop) {
  cause <- found$cause
  if (!isTRUE(split$is_short)) {
    general <- found$advice %||%
      advice_for(cause, platform, isTRUE(run$failure$refused > run$capacity), spill_stop, is_spilling(run))
    return(c(split$advice, if (length(split$advice) == 0 || cause != "healthy") general, found$more_advice))
  }
  c(
    if (!is.na(spill_stop)) {
      spill_stop_advice[[spill_stop]]
    },
    split$advice,
    if (is.na(spill_stop) && is_spilling(run)) spill_advice(cause, platform, TRUE),
    switch(
      cause,
      spike = cause_advice$spike[[2]],
      oversized_request = if (!split$is_enough) cause_advice[[cause]]
    ),
    if (cause != "oversized_request" && !split$is_enough) no_room_advice
  )
}

find_cause <- function(run, ending) {
  find_leak(run) %||%
    find_garbage(run) %||%
    find_failure(run) %||%
    find_last_spike(run) %||%
    find_shortage(ending) %||%
    find_spike(run) %||%
    find_full(run) %||%
    find_resident(run) %||%
    find_standing_garbage(run) %||%
    find_unexplained(run) %||%
    find_cut(ending) %||%
    find_healthy(run)
}

verdict <- function(cause, evidence, ...) {
  list(cause = cause, evidence = evidence, ...)
}

device_type <- function(device) {
  sub(":.*", "", device)
}

marking_advice <- "In a loop without backward(), end each step with mem_step(), and diagnose again."

# What is allocated before and after a full collection, or NULL unless the report describes now.
settled_bytes <- function(about) {
  if (!identical(about$log, the$log$id)) {
    return(NULL)
  }
  device <- find_device(about$device)
  before <- native_stats(device$name)
  if (before[["steps"]] != about$step_count) {
    return(NULL)
  }
  native_collect(full = TRUE)
  # As in growth_timeline().
  held <- function(stats) stats[["allocated"]] + (about$step_count > 0) * stats[["outside"]]
  c(before = held(before), after = held(native_stats(device$name)))
}

# The least growth that counts: of tensors, and of the whole process, which R's own heap moves.
least_growth <- c(tensors = 2^15, process = 2^26)
# A managed loop may let this much garbage stand.
standing_garbage <- 2^25
# By how much a spike must stand out.
least_spike <- 2^24

# All that the verdicts go by, or NULL if the report is empty.
read_run <- function(report, settled) {
  about <- attr(report, "about")
  trace <- memory_trace(report)
  if (nrow(trace) == 0) {
    return(NULL)
  }
  limit <- trace$limit[[nrow(trace)]]
  timeline <- growth_timeline(report)
  is_process <- isTRUE(about$sampled) && about$device == "cpu"
  least <- least_growth[[if (is_process) "process" else "tensors"]]
  list(
    about = about,
    trace = trace,
    unit = attr(trace, "unit"),
    peak = max(with_epoch_peaks(trace, report)$peak),
    steps = trace[trace$refused == 0, ],
    failure = if (any(trace$refused > 0)) trace[max(which(trace$refused > 0)), ],
    capacity = if (is.finite(limit)) limit else about$capacity,
    settled = settled,
    is_process = is_process,
    least = least,
    timeline = timeline,
    climb = proven_climb(if (is_process) after_warm_up(timeline) else timeline, settled, least),
    resident = if (!is_process) resident_climb(timeline, about$device, least_growth[["process"]])
  )
}

grew_text <- function(what, climb, column = "kept") {
  level <- function(row) sprintf("%s at %s %.0f", format_bytes(row[[column]]), row$unit, row$step)
  paste(what, "grew from", level(climb$from), "to", level(climb$to))
}

live_words <- function(run) {
  if (run$is_process) "The process" else "Live tensors"
}

find_leak <- function(run) {
  climb <- run$climb
  if (is.null(climb) || climb$is_history) {
    return(NULL)
  }
  # A leak that has stopped does not explain a later failure.
  if (climb$has_ended && !is.null(run$failure) && climb$to$kept - climb$from$kept < 0.1 * run$capacity) {
    return(NULL)
  }
  room <- run$capacity - max(utils::tail(run$steps$peak, 1), climb$to$kept)
  left <- if (!is.null(run$failure) || ran_short(run$about$ending)) {
    0
  } else if (climb$has_ended) {
    Inf
  } else {
    max(floor(room / climb$rate), 0)
  }
  verdict(
    "leak",
    c(
      paste0(grew_text(live_words(run), climb), ", and a full collection does not undo that."),
      sprintf("That is at least %s each %s.", format_bytes(climb$rate), climb$to$unit),
      if (climb$has_ended) "It seems to have stopped there.",
      # Only straight after the loop can the optimizer be looked at.
      if (climb$may_be_history && is.null(run$settled)) {
        "If the loop uses optim_lbfgs(), this may be its history filling, which the log alone cannot tell from a leak."
      },
      if (is.finite(left) && left > 0) {
        sprintf("At that rate %s runs out in %.0f more %ss.", format_bytes(run$capacity), left, climb$to$unit)
      }
    ),
    growth = new_bytes(climb$rate),
    steps_left = left
  )
}

find_garbage <- function(run) {
  rows <- run$timeline
  worst <- which.max(rows$allocated * (rows$managed == 0))
  most <- rows$allocated[[worst]]
  # Without a collection to go by, memory that R freed later was garbage.
  live <- min(run$settled[["after"]], rows$kept[seq(worst, nrow(rows))])
  if (rows$managed[[worst]] == 1 || most - live <= max(2 * standing_garbage, live / 2)) {
    return(NULL)
  }
  verdict(
    "garbage",
    c(
      with_sizes("Up to %s was still allocated when a step ended, of which only %s was live.", most, live),
      with_sizes("The peak was %s, and mem_manage() was not on.", max(run$peak, most))
    )
  )
}

# Garbage that lifted the peak of a managed loop far above what was live.
find_standing_garbage <- function(run) {
  row <- run$trace[which.max(run$trace$peak), ]
  is_postponed <- isTRUE(sum(run$trace$postponed) > 0)
  has_split <- isTRUE(run$census$allocated >= 0.8 * run$peak) && !is.na(run$census$split[["garbage"]])
  garbage <- if (has_split) {
    run$census$split[["garbage"]]
  } else if (is_postponed) {
    min(row$garbage_freed / max(row$collections, 1), run$peak - row$kept)
  }
  peak <- if (has_split) run$census$allocated else run$peak
  # A census takes the running operation's scratch space for garbage.
  scratch <- if (has_split) 3 * max(run$census$size, run$census$largest) else 0
  # Garbage in evaluation costs nothing while it stays under what training needs.
  live <- max(peak - garbage + scratch, run$census$most_live, 0)
  if (row$managed == 1 && row$spilled == 0 && !is.null(garbage) && isTRUE(peak > 1.5 * live + 2 * standing_garbage)) {
    verdict(
      "garbage",
      with_sizes("Although mem_manage() was on, about %s of a peak of %s was garbage.", garbage, peak),
      advice = standing_garbage_advice[if (is_postponed) TRUE else 1]
    )
  }
}

spike_verdict <- function(run, step, evidence) {
  tags <- as.list(attr(run$trace, "tags")[match(step, run$trace$step), , drop = FALSE])
  tags <- tags[!is.na(tags)]
  usual <- vapply(
    names(tags),
    function(name) {
      column <- attr(run$trace, "tags")[[name]]
      if (is.numeric(column)) paste0(" (usually ", format(stats::median(column, na.rm = TRUE)), ")") else ""
    },
    ""
  )
  tagged <- if (length(tags) > 0) {
    paste0("Its tags: ", paste0(names(tags), " = ", vapply(tags, format, ""), usual, collapse = ", "), ".")
  } else {
    "To see what is special about it, tag each step, as in mem_step(length = x$size(2))."
  }
  verdict("spike", c(evidence, tagged), step = step, tags = tags)
}

# The log's last refusal, as mem_explain() would have it from the message.
logged_failure <- function(run) {
  row <- run$failure
  platform <- device_type(run$about$device)
  new_failure(
    platform,
    requested = row$refused,
    total = run$about$total,
    allocated = row$kept,
    limit = if (is.finite(row$limit)) row$limit else NA,
    others = if (platform != "cpu") run$about$total - run$about$capacity else NA,
    unusable = row$split
  )
}

find_failure <- function(run) {
  row <- run$failure
  if (is.null(row)) {
    return(NULL)
  }
  failure <- logged_failure(run)
  cause <- failure_cause(failure)
  event <- sprintf(
    "In step %.0f a request for %s failed, with %s %s%s.",
    # The log gives a failed update a row of its own, after that of its step.
    if (identical(run$census$phase, "update")) run$census$step else row$step,
    format_bytes(row$refused),
    format_bytes(row$kept),
    if (row$exact == 1) "live" else "allocated",
    known_sizes(" and room for %s", run$capacity) %||% ""
  )
  fitted <- run$steps[run$steps$step < row$step, ]
  if (cause %in% c("fragmentation", "other_process")) {
    verdict(cause, c(event, failure_evidence(failure, cause)))
  } else if (is_broadcast_to_blame(run$census) && isTRUE(row$refused > run$capacity / 8)) {
    verdict("oversized_request", event)
  } else if (sum(fitted$steps) >= 5) {
    usual <- format_bytes(stats::median(fitted$peak))
    before <- sprintf("The %.0f steps before it fitted, with a median peak of %s.", sum(fitted$steps), usual)
    spike_verdict(run, row$step, c(event, before))
  } else if (cause == "oversized_request") {
    verdict(cause, c(event, known_sizes("The whole device has %s.", failure$total)))
  } else if (isTRUE(row$refused > run$capacity && row$kept < 0.1 * run$capacity)) {
    verdict("oversized_request", event)
  } else {
    # A message cannot tell what filled a limit, but the log can.
    verdict(
      "full",
      c(event, if (row$exact == 1) "Garbage had been collected first, so none of that was dead.")
    )
  }
}

find_spike <- function(run) {
  steps <- run$steps
  unmanaged <- steps$allocated[steps$managed == 0]
  if (nrow(steps) < 6 || any(unmanaged > 2 * standing_garbage + min(steps$allocated))) {
    return(NULL)
  }
  # What each step added to what it found, and is not known to have kept. The first also makes the model.
  need <- (steps$peak - pmax(c(0, utils::head(steps$kept, -1)), steps$kept * steps$exact))[-1]
  steps <- steps[-1, ]
  usual <- stats::quantile(need, 0.8, names = FALSE)
  # Garbage from a validation pass raises a step's peak too, but not the work of its backward pass.
  is_larger_batch <- steps$backward >= 1.5 * stats::median(steps$backward)
  spikes <- which(is_larger_batch & steps$recovered == 0 & need >= 2 * usual & need - usual >= least_spike)
  if (length(spikes) == 0) {
    return(NULL)
  }
  worst <- spikes[[which.max(need[spikes])]]
  spike_verdict(
    run,
    steps$step[[worst]],
    sprintf(
      "At %s %.0f the loop needed %s, where four in five need at most %s.",
      run$unit,
      steps$step[[worst]],
      format_bytes(need[[worst]]),
      format_bytes(usual)
    )
  )
}

find_full <- function(run) {
  # A step that recovered or spilled has been as large as the room allows, on purpose.
  steps <- run$steps[run$steps$recovered == 0 & run$steps$spilled == 0, ]
  needed <- stats::median(steps$peak - steps$garbage_freed)
  if (isTRUE(needed >= 0.9 * run$capacity)) {
    verdict(
      "full",
      with_sizes("A usual step needs %s without its garbage, and there is room for %s.", needed, run$capacity)
    )
  }
}

resident_text <- function(run) {
  paste0(grew_text("Resident memory", run$resident, "resident"), ", which tensors do not account for.")
}

find_resident <- function(run) {
  if (!is.null(run$resident)) verdict("resident", resident_text(run))
}

# Growth that cannot be called a leak, but must not be called steady.
find_unexplained <- function(run) {
  rows <- run$timeline
  last <- rows$kept[[nrow(rows)]]
  if (nrow(rows) >= 3 && isTRUE(run$settled[["after"]] > last + max(standing_garbage, last / 2))) {
    since <- "Since the last step or epoch, what is live has grown from %s or less to %s."
    return(verdict("unknown", with_sizes(since, last, run$settled[["after"]]), advice = marking_advice))
  }
  climb <- if (is.null(run$settled) && is.null(run$climb)) find_climb(rows, standing_garbage)
  if (!is.null(climb) && !climb$is_history) {
    verdict(
      "unknown",
      paste0(
        grew_text("What is allocated", climb),
        ", and no full collection shows how much of that is live."
      )
    )
  }
}

find_healthy <- function(run) {
  count <- if (run$unit == "step") sum(run$trace$steps) else nrow(run$trace)
  lowest <- min(run$timeline$kept[-1], Inf)
  has_grown <- !is.null(run$climb) || isTRUE(run$settled[["after"]] > lowest + run$least)
  verdict(
    "healthy",
    c(
      sprintf(
        "The peak was %s in %.0f %s%s.",
        format_bytes(run$peak),
        count,
        run$unit,
        if (count == 1) "" else "s"
      ),
      if (!is.null(run$climb)) {
        paste0(
          grew_text(live_words(run), run$climb),
          if (run$climb$has_ended) {
            ", and then stayed level. An optimizer's history does that, but so do outputs that are stored for a while."
          } else {
            ", as an optimizer's history filled."
          }
        )
      } else if (nrow(run$timeline) < fewest_growth_rows) {
        "There is no pile of garbage, but the log is too short to show a leak."
      } else if (has_grown) {
        with_sizes(
          "What is live grew from %s to %s, but no more than one or two single steps added.",
          lowest,
          run$settled[["after"]]
        )
      } else {
        "There is no steady growth, no pile of garbage and no spike."
      }
    ),
    advice = if (has_grown) "If you did not expect that growth, run the loop for longer and diagnose again."
  )
}

# What is worth knowing, whatever the cause.
run_notes <- function(run, cause) {
  recovered <- run$trace[run$trace$recovered > 0, ]
  c(
    if (nrow(recovered) > 0) {
      cli::pluralize(
        "In {nrow(recovered)} step{?s}, from step {sprintf('%.0f', recovered$step[[1]])} on, a request was ",
        "refused, and a retry that needed less finished the step."
      )
    },
    if (cause %in% c("garbage", "healthy", "spike")) postponed_text(run$about$steps),
    if (!is.null(run$resident) && cause != "resident") resident_text(run),
    if (run$is_process) {
      with_sizes(
        paste(
          "The figures are samples of the whole process. They take in R's own objects, and may miss a short",
          "peak, or growth of less than %s."
        ),
        least_growth[["process"]]
      )
    } else if (isTRUE(run$about$sampled)) {
      "The figures are sampled, and may miss a short peak."
    }
  )
}
