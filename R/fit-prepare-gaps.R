# Missing values: each cell keeps its last valid one.

is_missing <- function(values) {
  if (is_tensor(values)) values$isnan() else is.na(values)
}

# `yes` has the shape of `no`.
where <- function(condition, yes, no) {
  if (is_tensor(no)) torch::torch_where(condition, yes, no) else replace(no, condition, yes[condition])
}

# `data$gaps` is "filled", "marked" where the network is also told of them, or NULL in a fit of format 1 or 2, whose
# missing values count as the centre.
marks_gaps <- function(data) {
  identical(data$gaps, "marked")
}

# list(any, empty): whether some cell is missing in some frames but not in all, and the cells of a series, (channel,
# height, width), that are missing in all.
find_gaps <- function(view) {
  if (!may_have_na(view)) {
    return(list(any = FALSE))
  }
  missing <- measure_by_strip(view, leading = unname(view$sizes[c("sample", "channel")]), function(strip) {
    count <- 0L
    for_each_frame(narrow_to_strip(view, strip), function(frame, time) count <<- count + is.na(frame))
    count
  })
  empty <- missing == view$sizes[["time"]]
  list(any = any(missing > 0 & !empty), empty = if (nrow(empty) == 1) array(empty, frame_sizes(view)))
}

# A value is carried for at most this many steps, which bounds how far back a file is read.
longest_carry <- 64

# A list of frames in which each cell keeps its last valid value, and the `staleness` of each: 0 for a value of that
# time, 1/2 for one step old, 3/4 for two, and 1 before the first.
fill_gaps <- function(frames) {
  staleness <- frames
  age <- 0
  for (time in seq_along(frames)) {
    missing <- is_missing(frames[[time]])
    weight <- if (is_tensor(missing)) missing$to(dtype = frames[[time]]$dtype) else as.double(missing)
    staleness[[time]] <- if (time == 1) weight else weight * (staleness[[time - 1]] + 1) / 2
    age <- weight * (age + 1)
    if (time > 1) {
      is_recent <- if (is_tensor(age)) age$le(longest_carry) else age <= longest_carry
      frames[[time]] <- where(missing & is_recent, frames[[time - 1]], frames[[time]])
    }
  }
  list(frames = frames, staleness = staleness)
}

# list(x, staleness): views of the anomalies with their gaps filled, and of what the network is told of that, if
# anything. `gaps` is as from find_gaps().
fill_view <- function(anomalies, data, gaps = list(any = TRUE)) {
  has_na <- if (is_lazy(anomalies)) gaps$any || marks_gaps(data) else anyNA(anomalies$data)
  if (is.null(data$gaps) || !has_na) {
    fresh <- if (marks_gaps(data)) repeat_view(new_view(0, "time"), anomalies$sizes)
    return(list(x = anomalies, staleness = fresh))
  }
  filled <- if (is_lazy(anomalies)) {
    fill_lazily(anomalies, gaps$empty)
  } else {
    lapply(fill_gaps(frames_of(anomalies)), view_of_frames, anomalies)
  }
  list(x = filled$frames, staleness = if (marks_gaps(data)) filled$staleness)
}

# Lazy views of what fill_gaps() gives. Both come from one read.
fill_lazily <- function(view, empty) {
  force(empty)
  last <- rlang::env(emptyenv()) # nolint: object_usage_linter.
  read <- function(times, rows, columns) {
    if (!identical(last$asked, list(times, rows, columns))) {
      runs <- lapply(split(times, cumsum(c(1, diff(times) != 1))), function(run) {
        frames <- frames_with_history(
          view,
          run,
          rows,
          columns,
          if (is.null(empty)) FALSE else c(empty[, rows, columns])
        )
        lapply(fill_gaps(frames), utils::tail, length(run))
      })
      like <- list(sizes = c(view$sizes[1:3], length(rows), length(columns)))
      last$views <- lapply(do.call(Map, c(list(c), unname(runs))), view_of_frames, like)
      last$asked <- list(times, rows, columns)
    }
    last$views
  }
  list(
    frames = lazy_view(view$sizes, function(...) read(...)$frames),
    staleness = lazy_view(view$sizes, function(...) read(...)$staleness)
  )
}

# The frames of consecutive `times`, after enough earlier ones that each cell that is not `empty` has had a value.
frames_with_history <- function(view, times, rows, columns, empty) {
  frames <- frames_of(read_block(view, times, rows, columns))
  unknown <- is.na(frames[[1]]) & !empty
  first <- times[[1]]
  earliest <- max(first - longest_carry, 1)
  while (first > earliest && any(unknown)) {
    before <- seq(max(first - 4 - (times[[1]] - first), earliest), first - 1)
    earlier <- frames_of(read_block(view, before, rows, columns))
    unknown <- Reduce(function(unknown, frame) unknown & is.na(frame), earlier, unknown)
    frames <- c(earlier, frames)
    first <- before[[1]]
  }
  frames
}
