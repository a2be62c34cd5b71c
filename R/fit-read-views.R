# Views of an array as (sample, time, channel, height, width), which copy nothing.

all_dimensions <- c("sample", "time", "channel", "height", "width")

# A dimension that `x` lacks has size 1.
new_view <- function(x, layout) {
  shape <- as.double(dim(x) %||% length(x))
  sizes <- strides <- stats::setNames(rep(1, 5), all_dimensions)
  sizes[layout] <- shape
  strides[layout] <- cumprod(c(1, utils::head(shape, -1)))
  list(data = x, sizes = sizes, strides = strides, offset = 0)
}

narrow_view <- function(view, dimension, first, count) {
  view$offset <- view$offset + (first - 1) * view$strides[[dimension]]
  view$sizes[[dimension]] <- count
  view
}

# Repeats dimensions of size 1, to the named `sizes`.
repeat_view <- function(view, sizes) {
  view$sizes[names(sizes)] <- sizes
  view$strides[names(sizes)] <- 0
  view
}

# A copy of what a view shows.
view_values <- function(view) {
  steps <- Map(function(size, stride) (seq_len(size) - 1) * stride, view$sizes, view$strides)
  steps[[1]] <- steps[[1]] + view$offset + 1
  values <- view$data[Reduce(function(a, b) rep(b, each = length(a)) + a, steps)]
  dim(values) <- unname(view$sizes)
  values
}

# The frames of a view as a list, each a vector of (sample, channel, height, width); and back, to a view with the other
# sizes of `like`.
frames_of <- function(view) {
  first <- view_values(set_fields(narrow_view(view, "time", 1, 1), data = seq_along(view$data)))
  lapply(seq_len(view$sizes[["time"]]) - 1, function(time) view$data[c(first) + time * view$strides[["time"]]])
}

view_of_frames <- function(frames, like) {
  values <- unlist(frames, use.names = FALSE)
  dim(values) <- unname(c(like$sizes[-2], length(frames)))
  new_view(values, all_dimensions[c(1, 3:5, 2)])
}

# A view of `steps` frames, with those of `view` at the places `at`, and NA at the others.
spread_view <- function(view, at, steps) {
  if (length(at) == steps) {
    return(view)
  }
  frames <- rep(list(rep(NA_real_, prod(view$sizes[-2]))), steps)
  frames[at] <- frames_of(view)
  view_of_frames(frames, view)
}

# Part of an array along one axis, which stays.
take_along <- function(values, axis, index) {
  indices <- replace(lapply(dim(values), seq_len), axis, list(index))
  do.call(`[`, c(list(quote(values)), indices, drop = FALSE))
}

# (channel, height, width).
frame_sizes <- function(view) {
  unname(view$sizes[3:5])
}

grid_sizes <- function(view) {
  unname(view$sizes[4:5])
}

# Where the samples lie in time. Each has `window` input frames and then `horizon` targets, and the
# first starts at frame `first`. In a series, each of the `count` starts one frame after the last.
new_span <- function(window, horizon, count, is_series, first = 1) {
  list(window = window, horizon = horizon, count = count, is_series = is_series, first = first)
}

# For each sample of a span, the `steps` frames that follow its first `skip`.
span_view <- function(view, span, skip, steps) {
  view <- narrow_view(view, "time", span$first + skip, steps)
  if (span$is_series) {
    view$sizes[["sample"]] <- span$count
    view$strides[["sample"]] <- view$strides[["time"]]
  }
  view
}

# The positions from 1 to `count`, in consecutive runs of at most `size`.
runs_of <- function(count, size) {
  lapply(seq(1, count, by = size), function(first) first:min(first + size - 1, count))
}

# R copies about this many values at a time out of a view.
values_at_once <- 2^16

# Folds `combine(result, values)` over some consecutive rows, which count from zero, a few at a time.
# `values` has an array for each of `views`.
fold_rows <- function(views, rows, combine, result = NULL) {
  size <- max(values_at_once %/% prod(views[[1]]$sizes[-1]), 1)
  for (run in runs_of(length(rows), size)) {
    parts <- lapply(views, narrow_view, "sample", rows[[run[[1]]]] + 1, length(run))
    result <- combine(result, lapply(parts, view_values))
  }
  result
}

# The same over the distinct frames of those rows, which come as (frame, channel, height, width).
fold_frames <- function(view, rows, combine, result = NULL) {
  view <- narrow_view(view, "sample", rows[[1]] + 1, length(rows))
  if (view$strides[["sample"]] == view$strides[["time"]]) {
    view$sizes[1:2] <- c(sum(view$sizes[1:2]) - 1, 1)
  }
  fold_rows(list(view), seq_len(view$sizes[["sample"]]) - 1, result = result, function(result, values) {
    frames <- values[[1]]
    dim(frames) <- c(prod(dim(frames)[1:2]), dim(frames)[3:5])
    combine(result, frames)
  })
}

# At most `count` of the positions from 1 to `size`, evenly spread.
spread_over <- function(size, count) {
  unique(round(seq(1, size, length.out = min(size, count))))
}
