# What the end of a log file says, if it was never closed.

# `seen` is the log's last row about main memory, for lack of which a process is killed.
new_ending <- function(seen, steps, time, is_running) {
  list(
    step = steps + 1,
    time = time,
    is_running = is_running,
    # The tensors of a step that has since ended are no evidence.
    allocated = if (seen$is_open && seen$sampled == 0) seen$allocated else NA,
    requested = if (seen$is_open) seen$requested else 0,
    resident = seen$resident,
    free = seen$free,
    total = seen$total,
    spill_stop = if (seen$is_open) seen$spill_stop,
    spill_cap = seen$spill_cap
  )
}

# Rows are written at intervals, so the last one may still show this share of memory free.
short_share <- 0.1

was_cut <- function(ending) {
  isFALSE(ending$is_running)
}

ran_short <- function(ending) {
  was_cut(ending) && isTRUE(ending$free - ending$requested < short_share * ending$total)
}

ending_text <- function(ending) {
  if (is.null(ending)) {
    return(character())
  }
  if (ending$is_running) {
    return(sprintf("The log is still being written, in step %.0f.", ending$step))
  }
  c(
    sprintf(
      "The log breaks off in step %.0f, at about %s, as it does when the process is killed.",
      ending$step,
      format(.POSIXct(ending$time, "UTC"), "%Y-%m-%d %H:%M:%S UTC")
    ),
    paste(
      c(
        known_sizes("When last seen, the process held %s of main memory.", ending$resident),
        known_sizes("Tensors there held %s.", ending$allocated),
        if (ending$requested > 0) with_sizes("It was asking for %s more.", ending$requested),
        known_sizes("Of the %s that the machine or container allows, %s was free.", ending$total, ending$free)
      ),
      collapse = " "
    )
  )
}

# The step in which the log breaks off, if it was far larger than the others.
find_last_spike <- function(run) {
  ending <- run$about$ending
  if (!was_cut(ending) || run$about$device != "cpu" || run$unit != "step" || sum(run$steps$steps) < 5) {
    return(NULL)
  }
  wanted <- (if (run$is_process) ending$resident else ending$allocated) + ending$requested
  usual <- stats::median(run$steps$peak)
  if (isTRUE(wanted >= max(2 * usual, max(run$steps$peak) + least_spike))) {
    before <- sprintf(
      "the %.0f steps before it had a median peak of %s.",
      sum(run$steps$steps),
      format_bytes(usual)
    )
    spike_verdict(
      run,
      ending$step,
      paste(with_sizes("The last step needed at least %s, and", wanted), before)
    )
  }
}

# What had filled main memory, if that had run out.
find_shortage <- function(ending) {
  if (!ran_short(ending)) {
    return(NULL)
  }
  limit_advice <- 'With a limit, as in mem_manage(limit = "80%"), R gets an error in place of being killed.'
  own <- ending$resident + ending$requested
  if (ending$requested > ending$total) {
    verdict("oversized_request", "The last request was for more than all of main memory.")
  } else if (isTRUE(own < ending$total / 2)) {
    verdict(
      "other_process",
      "Main memory had run out, but this process held less than half of it.",
      advice = "See what else ran in the job or on the machine, such as a dataloader's workers."
    )
  } else if (isTRUE(ending$allocated + ending$requested < own / 2)) {
    verdict("resident", "Main memory had run out, but tensors held less than half of what the process did.")
  } else {
    verdict("full", "Main memory had run out.", more_advice = limit_advice)
  }
}

# A run that was killed must not be called healthy.
find_cut <- function(ending) {
  if (was_cut(ending)) {
    verdict(
      "unknown",
      "The log does not show that memory had run out.",
      advice = c(
        "Ask the scheduler why the job ended, as with sacct: it may have reached its time limit.",
        paste(
          "Some schedulers enforce memory without a container. If the process held about what the job asked for,",
          "give mem_manage() a limit below that."
        ),
        "A log also breaks off when its disk is full, or if its job is still running on another machine."
      )
    )
  }
}
