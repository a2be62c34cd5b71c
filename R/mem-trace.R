# A report's records as plain numbers, for the diagnosis and the plot. Reports of earlier releases
# lack some columns, which get defaults here.

# The finest record: by step where there are steps, else by epoch.
memory_trace <- function(report, unfinished = FALSE) {
  steps <- step_trace(report, unfinished)
  if (NROW(steps) > 0) steps else epoch_trace(report)
}

# What runs after an epoch's last step, as validation does, may be in no step. Here it counts towards that one.
with_epoch_peaks <- function(trace, report) {
  epochs <- epoch_trace(report)
  if (attr(trace, "unit") == "step" && nrow(epochs) > 0) {
    last <- findInterval(epochs$last_step %||% cumsum(epochs$steps), trace$step)
    for (i in which(last > 0)) {
      if (epochs$peak[[i]] > max(trace$peak[min(c(0, last)[[i]] + 1, last[[i]]):last[[i]]])) {
        trace$peak[[last[[i]]]] <- epochs$peak[[i]]
      }
    }
  }
  trace
}

# The step in which a log file breaks off has no final figures, and is left out unless `unfinished`.
step_trace <- function(report, unfinished = FALSE) {
  about <- attr(report, "about")
  if (!is.null(about$steps)) {
    steps <- about$steps[unfinished | !about$steps$step %in% about$unfinished, ]
    structure(with_defaults(steps, about), unit = "step", tags = attr(about$steps, "tags"))
  }
}

epoch_trace <- function(report) {
  about <- attr(report, "about")
  is_by_epoch <- about$by == "epoch"
  rows <- about$epochs %||% if (is_by_epoch) report[epoch_columns] else rows_to_columns(list(), epoch_columns)
  trace <- with_defaults(list2DF(lapply(rows, as.double)), about)
  trace[c("step", "kept")] <- trace[c("epoch", "allocated")]
  trace$live <- ifelse(trace$collections > 0 | trace$managed == 1, trace$kept, NA_real_)
  structure(trace, unit = "epoch", tags = if (is_by_epoch) report[intersect(tag_names(report), names(report))])
}

with_defaults <- function(trace, about) {
  defaults <- list(
    managed = about$managed,
    resident = NA,
    recovered = 0,
    refused = 0,
    spilled = 0,
    outside = 0,
    backward = 0,
    exact = 0,
    split = NA,
    postponed = 0
  )
  defaults[c(epoch_phase_columns, step_phase_columns)] <- NA
  for (column in setdiff(names(defaults), names(trace))) {
    trace[[column]] <- rep(as.double(defaults[[column]]), nrow(trace))
  }
  trace$train_peak <- do.call(pmax, c(trace[c("train_peak", setdiff(step_phase_columns, "eval_peak"))], na.rm = TRUE))
  trace
}
