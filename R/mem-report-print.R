# Prints a report within the width of the console.

#' @rdname mem_report
#' @param n The most rows to print. They are spread over the run, and include the
#'   highest peak.
#' @param width The most characters in a line. The columns that matter least are left out until the table fits,
#'   but never your own. `Inf` prints them all.
#' @export
print.torchmem_report <- function(x, ..., n = 12, width = getOption("width")) {
  about <- attr(x, "about")
  width <- check_number(width, function(characters) characters >= 10, "at least 10")
  writeLines(memory_heading(paste("Memory by", about$by), about$device, about$managed, about$sampled))
  writeLines(strwrap(ending_text(about$ending)))
  if (nrow(x) == 0) {
    writeLines(
      if (about$by == "epoch") {
        'No epochs yet. Call mem_epoch() at the end of each, or try mem_report(by = "step").'
      } else if (about$sampled && !about$managed) {
        "No steps yet. Here they end at mem_step(), or at backward() once mem_manage() is on."
      } else {
        "No steps yet. They end at backward(), or at mem_step()."
      }
    )
  } else {
    print_rows(x, min(check_number(n, function(rows) rows >= 1, "at least 1"), nrow(x)), width)
  }
  steps <- about$open_step %||% about$steps
  writeLines(strwrap(c(spill_text(steps), postponed_text(steps)), min(width, getOption("width"))))
  invisible(x)
}

print_rows <- function(x, n, width) {
  rows <- sort(unique(c(round(seq(1, nrow(x), length.out = n)), which.max(x$peak))))
  own <- setdiff(names(x), tag_names(x))
  columns <- setdiff(names(x), intersect(own, idle_columns(x)))
  # The peaks by phase stand beside the peak.
  by_phase <- intersect(c("train_peak", step_phase_columns), intersect(own, columns))
  columns <- append(setdiff(columns, by_phase), by_phase, match("peak", columns, 0))

  cells <- format(x[rows, columns, drop = FALSE], digits = 3)
  widths <- 1 + mapply(function(name, column) max(nchar(c(name, column), "width"), na.rm = TRUE), columns, cells)
  dropped <- character()
  for (column in intersect(least_needed_columns, intersect(own, columns))) {
    if (sum(widths[setdiff(columns, dropped)]) >= width) {
      dropped <- c(dropped, column)
    }
  }
  print(cells[setdiff(columns, dropped)], row.names = FALSE, width = min(width, 10000))
  notes <- c(
    if (length(rows) < nrow(x)) sprintf("%d of %d rows. Use print(n = Inf) for all.", length(rows), nrow(x)),
    if (length(dropped) > 0) paste0("print(width = Inf) adds ", toString(intersect(columns, dropped)), ".")
  )
  writeLines(strwrap(notes, min(width, getOption("width"))))
}

# In the order in which they give way.
least_needed_columns <- c(
  "cache_released",
  "collection_time",
  "garbage_freed",
  "cached",
  "collections",
  "postponed",
  "seconds",
  "resident",
  "update_peak",
  "forward_peak",
  "backward_peak",
  "limit"
)

# Those that say nothing in this report.
idle_columns <- function(x) {
  is_all <- function(column, value) all(unclass(x[[column]]) %in% value)
  idle <- c(
    limit = is_all("limit", Inf),
    steps = attr(x, "about")$by == "step" && is_all("steps", 1),
    train_peak = is_all("train_peak", NA) || is_all("eval_peak", NA),
    vapply(c("refused", "spilled", "postponed"), is_all, TRUE, 0),
    vapply(step_phase_columns, is_all, TRUE, NA)
  )
  c(names(which(idle)), spill_columns)
}

# The manager has yet to learn a loop in its first steps, and may put off collections there for that reason alone.
learning_steps <- 3

# Why memory was traded for time, if it was. A loop without steps, as in inference, has only its open one.
postponed_text <- function(steps) {
  has_steps <- NROW(steps) > 1
  if (!any(steps[["postponed"]] > 0 & (steps$step > learning_steps | !has_steps))) {
    return(character())
  }
  collecting <- sum(steps$collection_seconds)
  times <- if (sum(steps$collections) > 0) {
    paste0(
      sprintf(": one takes R %s on average in this process", format_duration(collecting / sum(steps$collections))),
      if (has_steps) {
        rest <- max(sum(steps$seconds) - collecting, 0) / sum(steps$steps)
        paste(", and the rest of a step takes", format_duration(rest))
      }
    )
  }
  paste0(
    "Memory was traded for time, by putting off collections",
    times,
    ". A higher options(torchmem.collection_budget) saves more memory and takes more time, ",
    "and fewer R objects or strings make collections faster."
  )
}

format_duration <- function(seconds) {
  if (seconds < 1) paste(round(signif(1000 * seconds, 2), 2), "ms") else sprintf("%.1f s", seconds)
}
