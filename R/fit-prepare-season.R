# Seasonal cycles, and where in its cycle a series starts. A frame's position counts from 1, which is the
# first step of a cycle.

# FALSE, for none, stays as it is. A period that is nearly a year or a day of `clock` becomes just that, so that the
# phase follows the date.
check_season <- function(season, clock, call = caller_env()) {
  if (is.null(season) || isFALSE(season)) {
    return(season)
  }
  period <- check_number(
    season,
    function(p) p >= 2 && p < 2^31,
    "a period of at least 2 steps, FALSE or NULL",
    call = call
  )
  cycles <- clock_cycles(clock)
  c(cycles[abs(cycles / period - 1) < 0.02 & cycles %% 1 != 0], period)[[1]]
}

# A season with a period of 1 is only each cell's mean.
has_cycle <- function(data) {
  isTRUE(data$season$period > 1)
}

# A period such as 365.25 has as many phases as it has whole steps.
season_phase <- function(positions, period) {
  if (period == 1) {
    return(rep(1, length(positions))) # also where they are unknown
  }
  floor((positions - 1) %% period * floor(period) / period) + 1
}

# What the network is told of the phase, (position, 2).
season_waves <- function(positions, period) {
  angles <- 2 * pi * ((positions - 1) %% period) / period
  cbind(sin(angles), cos(angles))
}

# The sums and the counts of each cell's values in each phase, (cell, phase). `each(visit)` visits the frames.
phase_totals <- function(each, cells, phases, period) {
  sums <- counts <- matrix(0, cells, floor(period))
  each(function(frame, time) {
    is_seen <- !is.na(frame)
    counts[, phases[[time]]] <<- counts[, phases[[time]]] + is_seen
    sums[, phases[[time]]] <<- sums[, phases[[time]]] + replace(frame, !is_seen, 0)
    NULL
  })
  list(sums = sums, counts = counts)
}

# Each cell's cycle, (cell, phase), from its mean and so many `harmonics`. Inf gives each phase its own mean, and -1
# gives each cell the mean of its channel, which also stands in for a cell without values.
smooth_cycle <- function(totals, harmonics, channels) {
  sums <- totals$sums
  counts <- totals$counts
  by_channel <- function(values) rowSums(matrix(values, channels))
  means <- rep_len(by_channel(sums) / pmax(by_channel(counts), 1), nrow(sums))
  if (harmonics >= 0) {
    means <- ifelse(rowSums(counts) > 0, rowSums(sums) / rowSums(counts), means)
  }
  cycle <- matrix(means, nrow(sums), ncol(sums))
  if (harmonics == Inf) {
    return(ifelse(counts > 0, sums / counts, cycle))
  }
  if (harmonics > 0) {
    angles <- outer(2 * pi * seq_len(ncol(sums)) / ncol(sums), seq_len(harmonics))
    basis <- qr.Q(qr(cbind(1, sin(angles), cos(angles))))
    most <- pmax(counts[cbind(seq_len(nrow(counts)), max.col(counts, "first"))], 1)
    # These rounds approach the least-squares fit for all cells at once, whatever each has missing.
    for (round in 1:20) {
      cycle <- cycle + tcrossprod(((sums - counts * cycle) / most) %*% basis, basis)
    }
  }
  cycle
}

# The frames of a series, at about 500 places that are spread over its grid.
sample_places <- function(view) {
  channels <- view$sizes[["channel"]]
  fold_strips(view, function(frames, strip) {
    places <- spread_over(length(strip) * view$sizes[["width"]], ceiling(500 * length(strip) / view$sizes[["height"]]))
    cells <- c(outer(seq_len(channels), (places - 1) * channels, "+"))
    frames <- frames %||% vector("list", view$sizes[["time"]])
    for_each_frame(narrow_to_strip(view, strip), function(frame, time) {
      frames[[time]] <<- c(frames[[time]], frame[cells])
    })
    frames
  })
}

# The number of harmonics, from `least` up, that best predicts whole cycles that are left out. `frames` are from
# sample_places().
choose_harmonics <- function(frames, phases, period, channels, least) {
  totals_of <- function(times) {
    phase_totals(function(visit) Map(visit, frames[times], times), length(frames[[1]]), phases, period)
  }
  folds <- (seq_along(frames) - 1) %/% (period * ceiling(length(frames) / period / 8))
  if (max(folds) == 0) {
    return(max(least, 0))
  }
  tried <- c(-1:4, 6, 8, 12, 24, Inf)
  tried <- tried[tried >= least & (2 * tried + 1 < floor(period) | tried <= 0 | (tried == Inf & period > 1))]
  all <- totals_of(seq_along(frames))
  errors <- lapply(split(seq_along(frames), folds), function(fold) {
    left_out <- totals_of(fold)
    rest <- Map(`-`, all, left_out)
    vapply(tried, FUN.VALUE = 0, function(harmonics) {
      cycle <- smooth_cycle(rest, harmonics, channels)
      sum(left_out$counts * cycle^2 - 2 * left_out$sums * cycle)
    })
  })
  tried[[which.min(Reduce(`+`, errors))]]
}

find_harmonics <- function(view, count, period, start, least) {
  if (period == 1 && least == 0) {
    return(0)
  }
  phases <- season_phase(start + seq_len(count) - 1, period)
  choose_harmonics(sample_places(narrow_view(view, "time", 1, count)), phases, period, view$sizes[["channel"]], least)
}

# Each cell's cycle, (channel, height, width, phase), over the first `count` frames of a series.
measure_climatology <- function(view, count, period, start) {
  harmonics <- find_harmonics(view, count, period, start, least = 0)
  phases <- season_phase(start + seq_len(count) - 1, period)
  channels <- view$sizes[["channel"]]
  overall <- matrix(0, channels, 2) # sums and counts
  # The totals of a strip have a value for each phase.
  strips <- strips_of(view, min(cells_per_strip, values_per_read / channels / period))
  cycle <- measure_by_strip(view, leading = channels, trailing = floor(period), strips = strips, function(strip) {
    own <- narrow_to_strip(narrow_view(view, "time", 1, count), strip)
    totals <- phase_totals(function(visit) for_each_frame(own, visit), prod(frame_sizes(own)), phases, period)
    overall <<- overall + vapply(totals, function(each) rowSums(matrix(each, channels)), double(channels))
    smooth_cycle(totals, harmonics, channels) + ifelse(rowSums(totals$counts) > 0, 0, NA)
  })
  if (anyNA(cycle)) {
    empty <- which(is.na(cycle))
    cycle[empty] <- (overall[, 1] / pmax(overall[, 2], 1))[(empty - 1) %% channels + 1]
  }
  cycle
}

# The longest cycle of a series' clock that `count` frames hold twice, or else 1.
dated_period <- function(x, count) {
  cycles <- clock_cycles(x$clock)
  c(cycles[2 * cycles <= count], 1)[[1]]
}

# The climatology of a tile's kept cells at some positions, (position, cell).
climatology_at <- function(climatology, positions, period, tile) {
  phases <- season_phase(positions, period)
  needed <- unique(phases)
  part <- climatology[, tile$height$at, tile$width$at, needed]
  t(matrix(part, ncol = length(needed)))[match(phases, needed), , drop = FALSE]
}

# The period of a new fit, which is 1 where only the cells' means differ, and NULL where not even those do. `given` is
# from check_season(), and `count` is the number of frames in the training part.
choose_period <- function(given, x, y, count, start, loss, call) {
  if (is.null(given)) {
    period <- dated_period(x, count)
    harmonics <- max(vapply(list(x, y), FUN.VALUE = 0, function(frames) {
      if (is.null(frames)) -1 else find_harmonics(frames$view, count, period, start, least = -1)
    }))
    return(
      if (harmonics > 0) {
        period
      } else if (harmonics == 0 && !gives_probabilities(loss)) {
        1
      }
    )
  }
  if (isFALSE(given)) {
    return(NULL)
  }
  if (!is_series(x)) {
    abort_input("{.arg season} needs one series as {.arg x}, not samples.", call = call)
  }
  if (count < 2 * given) {
    abort_input(
      "A {.arg season} of {given} needs two cycles to train on, {ceiling(2 * given)} frames, not {count}.",
      call = call
    )
  }
  given
}

# Probabilities keep their seasonal mean.
describe_season <- function(period, x, y, count, start, loss) {
  if (!is.null(period)) {
    measure <- function(frames) if (!gives_probabilities(loss)) measure_climatology(frames$view, count, period, start)
    list(period = period, x = measure(x), y = if (!is.null(y)) measure(y))
  }
}

# Targets have a climatology of their own only if they are not the inputs.
target_climatology <- function(season) {
  season$y %||% season$x
}

# Numbers by which the first frames of a series are known again.
fingerprint <- function(view, count) {
  frame_marks(narrow_view(view, "time", 1, count))
}

# For each of the distinct frames of a view, a sum of its values that depends on where they lie. An empty frame has 0.
frame_marks <- function(view) {
  sizes <- frame_sizes(view)
  fold_strips(view, result = 0, function(marks, strip) {
    cells <- outer(
      outer(seq_len(sizes[[1]]), sizes[[1]] * (strip - 1), "+"),
      prod(sizes[1:2]) * (seq_len(sizes[[3]]) - 1),
      "+"
    )
    factors <- sin(c(cells))
    marks +
      fold_frames(narrow_to_strip(view, strip), seq_len(view$sizes[["sample"]]) - 1, function(own, frames) {
        c(own, matrix(replace(frames, is.na(frames), 0), nrow(frames)) %*% factors)
      })
  })
}

# What a fit remembers of where its series lay: from position `start` to `end`.
describe_origin <- function(x, window, start) {
  list(
    start = start,
    end = start + frame_count(x) - 1,
    fingerprint = fingerprint(x$view, window),
    time = if (!is.null(x$clock)) x$times[1],
    clock = x$clock
  )
}

# The position of the first frame of `x`: the `start` given, or else by its time, or else the fit's own
# if the two series begin alike. NA if nothing tells, which only a fit without a season allows.
locate_series <- function(fit, x, start, call = caller_env()) {
  origin <- fit$data$origin
  if (!is.null(start)) {
    return(check_start(start, has_cycle(fit$data), call))
  }
  marks <- origin$fingerprint
  position <- if (is.null(origin) || !is_series(x)) {
    NA
  } else if (!is.null(origin$clock) && !is.null(x$times)) {
    origin$start + steps_between(origin$time, x$times[1], origin$clock)
  } else if (frame_count(x) >= length(marks) && any(marks != 0)) {
    if (all(abs(fingerprint(x$view, length(marks)) - marks) <= 1e-9 * max(abs(marks)))) origin$start else NA
  } else {
    NA
  }
  if (is.na(position) && has_cycle(fit$data)) {
    abort_input(
      c(
        "The fit has a {.arg season}, and nothing says where in it {.arg x} begins.",
        i = "Give {.arg start}, the position of its first frame. The training series began at {origin$start}."
      ),
      call = call
    )
  }
  position
}

check_start <- function(start, has_season, call) {
  if (!has_season) {
    abort_input("{.arg start} is a position in the cycle of a {.arg season}, and there is none.", call = call)
  }
  check_count(start, call = call)
}
