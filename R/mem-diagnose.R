#' Find out why a loop's memory grows, or ran out
#'
#' Reads a report, names the cause, and gives the evidence and the line to change.
#' Call it straight after the loop, or after catching its error. To tell garbage
#' from live tensors it runs one full collection, if the report is of the running
#' log and no step has ended since.
#'
#' | `$cause` | What the log shows |
#' |---|---|
#' | `leak` | What survives collections rises steadily. It takes 9 steps to see that. |
#' | `garbage` | Without [mem_manage()], more than 64 MiB, and more than half of what is live, was dead. |
#' | `spike` | One step needed twice the usual, or failed after at least 5 that fitted. |
#' | `fragmentation` | A CUDA request failed, although split segments held enough. |
#' | `oversized_request` | One request was larger than the device. |
#' | `other_process` | A CUDA request failed, and others hold over 40% of the card. |
#' | `full` | Live tensors fill the limit or the device, or 90% of it. |
#' | `healthy` | None of these. |
#' | `unknown` | There are no steps or epochs in the report. |
#'
#' @param report A report from [mem_report()].
#' @returns A list that prints well, with `$cause`, `$evidence` and `$advice`. For
#'   a leak it has `$growth`, in bytes a step, and `$steps_left`. For a spike it
#'   has `$step`, and that step's `$tags` from [mem_step()].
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
  about <- attr(report, "about")
  trace <- memory_trace(report)
  if (nrow(trace) == 0) {
    return(diagnosis("unknown", "The report has no steps or epochs."))
  }
  last <- nrow(trace)
  failure <- if (any(trace$refused > 0)) trace[max(which(trace$refused > 0)), ]
  run <- list(
    steps = trace[trace$refused == 0, ],
    failure = failure,
    unit = attr(trace, "unit"),
    about = about,
    trace = trace,
    settled = settled_bytes(about),
    capacity = if (is.finite(trace$limit[[last]])) trace$limit[[last]] else about$capacity
  )
  find_leak(run) %||%
    find_garbage(run) %||%
    find_failure(run) %||%
    find_spike(run) %||%
    find_full(run) %||%
    diagnosis(
      "healthy",
      c(
        paste(
          with_sizes("The peak was %s", max(trace$peak)),
          "in",
          sum(trace$steps[run$unit == "step"], last * (run$unit != "step")),
          paste0(run$unit, "s.")
        ),
        "There is no steady growth, no pile of garbage and no spike."
      )
    )
}

diagnosis <- function(cause, evidence, ...) {
  new_finding(cause, evidence, ..., class = "torchmem_diagnosis")
}

# What is really live now, if the report describes now.
settled_bytes <- function(about) {
  if (!identical(about$log, the$log$id)) {
    return(NA_real_)
  }
  device <- find_device(about$device)
  if (device_stats(device)$steps != about$step_count) {
    return(NA_real_)
  }
  collect_garbage(full = TRUE)
  as.double(device_stats(device)$allocated)
}

find_leak <- function(run) {
  # The first steps are left out: gradients and the optimizer's state appear in them.
  steps <- run$steps[-seq_len(max(3, nrow(run$steps) %/% 10)), ]
  if (nrow(steps) < 6) {
    return(NULL)
  }
  thirds <- split(steps, cut(seq_len(nrow(steps)), 3))
  lows <- do.call(rbind, lapply(thirds, function(third) third[which.min(third$kept), ]))
  if (any(diff(lows$kept) <= max(2^14, 0.005 * lows$kept[[1]]))) {
    return(NULL)
  }
  # Garbage rises too. Only a level that a full collection left proves a leak.
  exact <- steps[steps$exact == 1 & steps$step >= lows$step[[3]], c("step", "kept")]
  exact <- stats::na.omit(rbind(exact, data.frame(step = max(steps$step), kept = run$settled)))
  proof <- exact[which.max(exact$kept), ]
  if (nrow(proof) == 0 || proof$kept < lows$kept[[1]] + 0.1 * (lows$kept[[3]] - lows$kept[[1]])) {
    return(NULL)
  }
  first <- run$steps[3, ]
  growth <- (proof$kept - first$kept) / (proof$step - first$step)
  if (growth <= 0) {
    return(NULL)
  }
  left <- if (is.null(run$failure)) max(floor((run$capacity - steps$peak[[nrow(steps)]]) / growth), 0) else 0
  diagnosis(
    "leak",
    c(
      sprintf(
        "Live tensors grew from %s at %s %.0f to %s at %s %.0f, and a full collection does not free them.",
        format_bytes(first$kept),
        run$unit,
        first$step,
        format_bytes(proof$kept),
        run$unit,
        proof$step
      ),
      sprintf("That is %s each %s.", format_bytes(growth), run$unit),
      if (!is.na(left)) {
        sprintf("At that rate %s runs out in %.0f more %ss.", format_bytes(run$capacity), left, run$unit)
      }
    ),
    growth = new_bytes(growth),
    steps_left = left
  )
}

find_garbage <- function(run) {
  most <- max(run$trace$allocated)
  # Without a collection to go by, memory that R freed later was garbage.
  after_most <- run$trace$kept[seq(which.max(run$trace$allocated), nrow(run$trace))]
  live <- min(run$settled, after_most, na.rm = TRUE)
  if (run$about$managed || most - live <= max(2^26, live / 2)) {
    return(NULL)
  }
  diagnosis(
    "garbage",
    c(
      with_sizes("Up to %s was still allocated when a step ended, of which only %s was live.", most, live),
      with_sizes("The peak was %s, and mem_manage() was not on.", max(run$trace$peak))
    )
  )
}

spike_diagnosis <- function(run, step, evidence) {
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
  diagnosis("spike", c(evidence, tagged), step = step, tags = tags)
}

find_failure <- function(run) {
  failure <- run$failure
  if (is.null(failure)) {
    return(NULL)
  }
  event <- sprintf(
    "In step %.0f a request for %s failed, with %s %s and room for %s.",
    failure$step,
    format_bytes(failure$refused),
    format_bytes(failure$kept),
    if (failure$exact == 1) "live" else "allocated",
    format_bytes(run$capacity)
  )
  fitted <- run$steps[run$steps$step < failure$step, ]
  others <- run$about$total - run$about$capacity
  if (is_fragmented(failure$split, failure$refused, run$capacity)) {
    diagnosis(
      "fragmentation",
      c(event, with_sizes("%s was free, but stuck in split segments.", failure$split))
    )
  } else if (
    run$about$device != "cpu" && is.infinite(failure$limit) && isTRUE(others > 0.4 * run$about$total)
  ) {
    diagnosis(
      "other_process",
      c(event, with_sizes("Others hold %s of the card's %s.", others, run$about$total))
    )
  } else if (sum(fitted$steps) >= 5) {
    spike_diagnosis(
      run,
      failure$step,
      c(
        event,
        sprintf(
          "The %.0f steps before it fitted, with a median peak of %s.",
          sum(fitted$steps),
          format_bytes(stats::median(fitted$peak))
        )
      )
    )
  } else if (isTRUE(failure$refused > run$about$total)) {
    diagnosis("oversized_request", c(event, with_sizes("The whole device has %s.", run$about$total)))
  } else {
    diagnosis(
      "full",
      c(event, if (failure$exact == 1) "Garbage had been collected first, so none of that was dead.")
    )
  }
}

find_spike <- function(run) {
  steps <- run$steps
  if (nrow(steps) < 6 || !run$about$managed && any(steps$allocated > 2^26 + min(steps$allocated))) {
    return(NULL)
  }
  # What each step added to what it found. The first also makes the model.
  need <- (steps$peak - c(0, utils::head(steps$kept, -1)))[-1]
  steps <- steps[-1, ]
  usual <- stats::quantile(need, 0.8, names = FALSE)
  # Garbage from a validation pass raises a step's peak too, but not the work of its backward pass.
  is_larger_batch <- steps$backward >= 1.5 * stats::median(steps$backward)
  spikes <- which(is_larger_batch & need >= 2 * usual & need - usual >= 2^24)
  if (length(spikes) == 0) {
    return(NULL)
  }
  worst <- spikes[[which.max(need[spikes])]]
  spike_diagnosis(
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
  needed <- stats::median(run$steps$peak - run$steps$garbage_freed)
  if (isTRUE(needed >= 0.9 * run$capacity)) {
    diagnosis(
      "full",
      with_sizes("A usual step needs %s without its garbage, and there is room for %s.", needed, run$capacity)
    )
  }
}
