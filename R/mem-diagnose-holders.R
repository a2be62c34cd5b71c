# Names the variables behind a diagnosis. The largest is often the data or the model, so a suspect
# has to match the growth. docs/internals/diagnosis.md gives the rules.

most_suspects <- 3
# What a loop has gathered is in at least so many pieces, or has a graph of so many steps.
fewest_pieces <- 5

# list(evidence, holders, is_optimizer) for a leak or a growing process, whose loop has just run in this session.
blame_holders <- function(run, cause, caller) {
  can_look <- the$build$has_torch && (the$build$cpu_allocator || the$build$lantern)
  if (!can_look || is.null(run$settled) || !cause %in% c("leak", "resident")) {
    return(NULL)
  }
  rows <- survey_holders(run$about$device, caller)
  suspects <- if (cause == "leak") {
    # The loop may have kept something in the steps before the climb is measured from, too.
    leak_suspects(rows, run$settled[["after"]] - run$climb$from$kept, 3 * run$climb$rate)
  } else {
    which(rows$steps >= fewest_growth_rows)
  }
  if (length(suspects) == 0) {
    suspects <- longest_unseen_graph(rows)
  }
  suspects <- utils::head(suspects, most_suspects)
  about <- attr(rows, "about")
  list(
    evidence = c(
      vapply(suspects, holder_text, "", rows),
      if (length(suspects) == 0 && cause == "leak") {
        "No variable matches that growth. mem_holders() lists the largest."
      },
      unseen_text(if (length(suspects) > 0) rows[suspects, ] else rows, about)
    ),
    holders = rows$name[suspects],
    # Not one that holds the graphs of past steps, which is a leak like any other.
    is_optimizer = cause == "leak" &&
      length(suspects) > 0 &&
      all(rows$is_optimizer[suspects], rows$steps[suspects] %in% 0:1 | is.na(rows$steps[suspects]))
  )
}

# The rows that together account for `growth`, likeliest first.
leak_suspects <- function(rows, growth, slack) {
  size <- rows$size - rows$weights
  has_history <- !is.na(rows$steps) & rows$steps >= fewest_pieces
  is_gathered <- rows$storages >= fewest_pieces & !rows$is_optimizer
  least <- ifelse(has_history | is_gathered, 0.1, 0.75) * growth
  most <- ifelse(has_history, Inf, 1.25 * growth + slack)
  matches <- which(growth > 0 & size >= least & size <= most)
  matches <- matches[order(!has_history[matches], !is_gathered[matches], abs(size[matches] - growth))]
  # A small match alone is more likely chance than cause.
  if (sum(size[matches]) < growth / 2) {
    return(integer())
  }
  matches[cumsum(size[matches]) - size[matches] < 0.75 * growth]
}

# Where graphs cannot be measured, the longest is the best guess, if each step can have added to it.
longest_unseen_graph <- function(rows) {
  which(is.na(rows$graph) & rows$operations == max(rows$operations, 2 * fewest_growth_rows))
}

holder_text <- function(at, rows) {
  row <- rows[at, ]
  label <- function(rows) {
    paste0(
      encodeString(rows$name, quote = "`"),
      ifelse(endsWith(rows$where, "()"), paste(" in", rows$where), "")
    )
  }
  if (at %in% longest_unseen_graph(rows) && row$storages < fewest_pieces) {
    return(sprintf(
      "%s holds %s, and the longest graph, of %.0f operations.",
      label(row),
      format_bytes(row$size),
      row$operations
    ))
  }
  through <- if (isTRUE(row$graph > row$size / 2)) {
    if (row$steps > 1) sprintf(", through the graph of %.0f steps", row$steps) else ", through its graph"
  } else if (isTRUE(row$steps > 1)) {
    sprintf(", and the graph of %.0f steps", row$steps)
  } else if (row$storages > 1) {
    sprintf(", in %.0f tensors", row$storages)
  }
  others <- rows[which(rows$shared_with == row$name & rows$shared > row$size / 2), ]
  paste0(
    label(row),
    " holds ",
    format_bytes(row$size),
    through,
    ".",
    if (!is.na(row$part)) paste0(" Most of that is in ", row$part, "."),
    if (nrow(others) > 0) {
      paste0(" Most of it is also held by ", cli::ansi_collapse(label(others), trunc = 5), ".")
    }
  )
}
