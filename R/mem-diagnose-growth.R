# Finds live memory that climbs. docs/internals/diagnosis.md explains the method.
#
# What is allocated only bounds what is live from above. So growth is proved by a level that a full
# collection left, over an earlier one of any kind.

fewest_growth_rows <- 9
# So many single jumps, such as a warm-up makes, are not yet a climb.
forgiven_jumps <- 2
# optim_lbfgs() keeps two vectors of the gradients' size for each of up to 100 iterations.
history_vectors <- 2
history_iterations <- 100

# The steps, and among them the epochs that had none.
growth_timeline <- function(report) {
  columns <- c(
    "step",
    "steps",
    "allocated",
    "kept",
    "cached",
    "resident",
    "backward",
    "exact",
    "managed",
    "unit"
  )
  epochs <- epoch_trace(report)
  epochs$unit <- rep("epoch", nrow(epochs))
  steps <- step_trace(report)
  if (NROW(steps) == 0) {
    rows <- epochs[columns]
    rows$steps <- rep(1, nrow(rows))
  } else {
    steps$unit <- "step"
    # What has been spilled is held all the same. Only steps record that.
    steps[c("allocated", "kept")] <- steps[c("allocated", "kept")] + steps$outside
    epochs <- epochs[rep(all(steps$outside == 0), nrow(epochs)), ]
    # A failed step ends half way, with its garbage collected and its activations live.
    is_failed <- steps$refused > 0
    steps$allocated[is_failed] <- (steps$kept + steps$garbage_freed)[is_failed]
    steps$exact[is_failed] <- 0
    idle <- which(epochs$steps == 0)
    after <- c(steps$step, (epochs$last_step %||% cumsum(epochs$steps))[idle])
    epochs$steps <- rep(1, nrow(epochs))
    rows <- rbind(steps[columns], epochs[idle, columns])[order(after), ]
  }
  rows$time <- cumsum(rows$steps)
  rows
}

# R torch's backward passes take turns on a few threads, and an allocator may keep a heap for each. So the
# size of a healthy process climbs until each thread has had a turn. Those steps get the level of their last.
after_warm_up <- function(rows) {
  early <- which(rows$unit == "step" & rows$time <= torch_workers)
  rows$allocated[early] <- rows$kept[early] <- rows$kept[utils::tail(early, 1)]
  rows
}

# The climb that `rows` prove, or NULL. `settled` is from settled_bytes(), and `least` is the growth
# that counts.
proven_climb <- function(rows, settled, least) {
  if (!is.null(settled)) {
    last <- rows[nrow(rows), ]
    last[c("allocated", "kept", "exact")] <- list(settled[["before"]], settled[["after"]], 1)
    rows <- rbind(rows, last)
  }
  exact <- which(rows$exact == 1)
  if (length(exact) > 0) {
    # The last of the highest levels, as what has leaked may have been dropped since.
    highest <- max(rows$kept[exact])
    end <- max(exact[rows$kept[exact] >= highest - 0.05 * (highest - min(rows$kept))])
    find_climb(rows[seq_len(end), ], least)
  }
}

# list(from, to, rate, has_ended, may_be_history, is_history) if the last row's level was reached gradually.
find_climb <- function(rows, least) {
  if (nrow(rows) < fewest_growth_rows) {
    return(NULL)
  }
  # The first row is left out: the optimizer's state appears after it.
  added <- (rows$allocated[-1] - rows$kept[-nrow(rows)])[-1]
  rows <- rows[-1, ]
  count <- nrow(rows)
  bound <- rev(cummin(rev(rows$kept)))
  growth <- bound[[count]] - bound[[1]]
  # Troughs are where garbage is least: after a collection, or where none has been added.
  is_trough <- c(TRUE, diff(rows$kept) <= 0) | rows$kept < rows$allocated | rows$exact == 1
  marks <- sort(unique(c(1, which(is_trough & rows$kept == bound), count)))
  if (growth - explained_by_jumps(added, bound, marks) <= max(least, 0.001 * bound[[1]])) {
    return(NULL)
  }
  start <- max(marks[bound[marks] <= bound[[1]] + 0.05 * growth])
  top <- min(which(is_trough & bound >= bound[[count]] - 0.02 * growth), count)
  # Garbage lifts troughs too, so those of a climb reach its last level somewhat early.
  level_share <- (rows$time[[count]] - rows$time[[top]]) / (rows$time[[count]] - rows$time[[start]])
  is_sure <- any(
    rows$exact == 1 & seq_len(count) >= top & rows$time <= rows$time[[count]] - 3 & bound >= bound[[top]]
  )
  has_ended <- isTRUE(level_share >= if (is_sure) 0.1 else 0.35)
  end <- if (has_ended) top else count
  climb <- list(
    from = replace(rows[start, ], "kept", bound[[start]]),
    to = replace(rows[end, ], "kept", bound[[count]]),
    rate = (bound[[count]] - bound[[start]]) / max(rows$time[[end]] - rows$time[[start]], 1),
    has_ended = has_ended
  )
  climb$may_be_history <- fits_history(climb, rows[seq_len(end), ], growth)
  climb$is_history <- has_ended && climb$may_be_history
  climb
}

# How much of the growth the largest single steps account for. `added` is by row, from the second.
explained_by_jumps <- function(added, bound, marks) {
  usual <- max(stats::median(added), 0)
  excess <- without_repeats(pmax(added - usual, 0), 2 * usual)
  stretch <- factor(findInterval(seq_along(added), marks), seq_along(marks[-1]))
  largest <- function(sizes) utils::head(sort(sizes, decreasing = TRUE), forgiven_jumps)
  # No more of a jump lasted than its stretch rose, but for garbage at the start of that.
  lasting <- function(sizes, rise) diff(c(0, pmin(cumsum(largest(sizes)), rise + (rise > 0) * usual)))
  rises <- diff(bound[marks])
  # A stretch that rose no faster than most had no jump, whatever garbage came and went in it.
  rates <- rises / diff(marks)
  if (length(rates) > 2 * forgiven_jumps && all(rates > 0)) {
    rises[rates < 1.5 * stats::median(rates)] <- 0
  }
  jumps <- sum(largest(unlist(Map(lasting, split(excess, stretch), rises))))
  # The troughs before a jump hold what earlier collections promoted, and make it look smaller.
  jumps + min(0.1 * jumps, usual * length(marks))
}

# A large addition that has come twice before, as a validation pass does, is no single jump.
without_repeats <- function(sizes, large) {
  at <- which(sizes > large)
  earlier <- vapply(
    seq_along(at),
    function(i) sum(abs(sizes[at[seq_len(i - 1)]] / sizes[at[[i]]] - 1) < 0.3),
    0
  )
  replace(sizes, at[earlier >= 2], 0)
}

# Whether an optimizer's history would have made this climb. The gradients are no larger than what a
# backward pass requests, nor than half of what was allocated before the climb.
fits_history <- function(climb, rows, growth) {
  most <- history_vectors * min(stats::median(rows$backward), rows$kept[[1]] / 2)
  climb$from$time <= 0.2 * climb$to$time + 2 &&
    climb$rate <= 1.5 * most &&
    growth <= history_iterations * most
}

# list(from, to) if the process has grown steadily, by more than its tensors have.
resident_climb <- function(rows, device, least) {
  rows <- rows[!is.na(rows$resident), ][-1, ]
  if (nrow(rows) < fewest_growth_rows) {
    return(NULL)
  }
  tensors <- if (device == "cpu") rows$kept + rows$cached else 0
  # By sixths, of which three must each lie clearly above the one before.
  lows <- function(sizes) tapply(sizes, cut(seq_along(sizes), 6), min)
  rises <- pmin(diff(lows(rows$resident)), diff(lows(rows$resident - tensors)))
  if (sum(rises) > least && sum(rises > least / 10) >= 3 && rises[[5]] > least / 10) {
    list(from = rows[1, ], to = rows[nrow(rows), ])
  }
}
