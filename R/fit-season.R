# Seasonal cycles, and where in its cycle a series starts. A frame's position counts from 1, which is the
# first step of a cycle.

check_season <- function(season, call = caller_env()) {
  if (!is.null(season)) {
    check_number(season, function(p) p >= 2 && p < 2^31, "a period of at least 2 steps, or NULL", call = call)
  }
}

# A period such as 365.25 has as many phases as it has whole steps.
season_phase <- function(positions, period) {
  floor((positions - 1) %% period * floor(period) / period) + 1
}

# What the network is told of the phase, (position, 2).
season_waves <- function(positions, period) {
  angles <- 2 * pi * ((positions - 1) %% period) / period
  cbind(sin(angles), cos(angles))
}

frame_at <- function(view, time) {
  view_values(narrow_view(view, "time", time, 1))
}

# Each cell's mean in each phase, (channel, height, width, phase), over the first `count` frames of a
# series. Where there is no value, the cell's own mean stands in, or else the channel's.
measure_climatology <- function(view, count, period, start) {
  sums <- counts <- matrix(0, prod(frame_sizes(view)), floor(period))
  for (time in seq_len(count)) {
    frame <- c(frame_at(view, time))
    phase <- season_phase(start + time - 1, period)
    counts[, phase] <- counts[, phase] + !is.na(frame)
    sums[, phase] <- sums[, phase] + replace(frame, is.na(frame), 0)
  }
  by_channel <- function(values) rowSums(matrix(values, view$sizes[["channel"]]))
  cells <- ifelse(
    rowSums(counts) > 0,
    rowSums(sums) / rowSums(counts),
    by_channel(sums) / pmax(by_channel(counts), 1)
  )
  array(ifelse(counts > 0, sums / counts, cells), c(frame_sizes(view), floor(period)))
}

# A copy of a series, less its climatology.
remove_season <- function(view, climatology, period, start) {
  if (is.null(climatology)) {
    return(view)
  }
  dim(climatology) <- c(prod(frame_sizes(view)), floor(period))
  anomalies <- vapply(
    seq_len(view$sizes[["time"]]),
    function(time) c(frame_at(view, time)) - climatology[, season_phase(start + time - 1, period)],
    climatology[, 1]
  )
  dim(anomalies) <- c(frame_sizes(view), view$sizes[["time"]])
  new_view(anomalies, c("channel", "height", "width", "time"))
}

# The climatology at some positions, (position, cell).
climatology_at <- function(climatology, positions, period) {
  t(matrix(climatology, ncol = floor(period))[, season_phase(positions, period), drop = FALSE])
}

# `count` is the number of frames in the training part. Probabilities keep their seasonal mean.
describe_season <- function(period, x, y, count, start, loss, call) {
  if (is.null(period)) {
    return(NULL)
  }
  if (!is_series(x)) {
    abort_input("{.arg season} needs one series as {.arg x}, with a {.arg window}, not samples.", call = call)
  }
  if (count < 2 * period) {
    abort_input(
      "A {.arg season} of {period} needs two cycles to train on, {ceiling(2 * period)} frames, not {count}.",
      call = call
    )
  }
  measure <- function(frames) {
    if (loss != "cross_entropy") measure_climatology(frames$view, count, period, start)
  }
  own <- measure(x)
  list(period = period, x = own, y = if (is.null(y)) own else measure(y))
}

# Numbers by which the first frames of a series are known again.
fingerprint <- function(view, count) {
  marks <- sin(seq_len(prod(frame_sizes(view))))
  vapply(seq_len(count), function(time) sum(frame_at(view, time) * marks, na.rm = TRUE), 0)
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
    return(check_start(start, fit$data$season, call))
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
  if (is.na(position) && !is.null(fit$data$season)) {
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

check_start <- function(start, season, call) {
  if (is.null(season)) {
    abort_input("{.arg start} is a position in the cycle of a {.arg season}, and there is none.", call = call)
  }
  check_count(start, call = call)
}
