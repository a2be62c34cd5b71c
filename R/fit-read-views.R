# Views of an array as (sample, time, channel, height, width), which copy nothing. fit-read-lazy.R has
# those of data that are not in memory.

all_dimensions <- c("sample", "time", "channel", "height", "width")

# A dimension that `x` lacks has size 1.
new_view <- function(x, layout, shape = dim(x) %||% length(x)) {
  shape <- as.double(shape)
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
  native_view_values(load_view(view))
}

frame_at <- function(view, time) {
  view_values(narrow_view(view, "time", time, 1))
}

# The frames of a view as a list, each a vector of (sample, channel, height, width); and back, to a view with the other
# sizes of `like`.
frames_of <- function(view) {
  view <- load_view(view)
  lapply(seq_len(view$sizes[["time"]]), function(time) `dim<-`(frame_at(view, time), NULL))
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
  if (is_lazy(view)) {
    return(spread_lazily(view, at, steps))
  }
  frames <- rep(list(rep(NA_real_, prod(view$sizes[-2]))), steps)
  frames[at] <- frames_of(view)
  view_of_frames(frames, view)
}

may_have_na <- function(view) {
  is_lazy(view) || anyNA(view$data)
}

# Some samples of a view, in memory. `rows` count from zero.
take_samples <- function(view, rows) {
  if (is_lazy(view)) {
    load_view(view, rows)
  } else if (view$strides[["sample"]] == 0 || all(diff(rows) == 1)) {
    narrow_view(view, "sample", rows[[1]] + 1, length(rows))
  } else {
    values <- unlist(lapply(rows + 1, function(row) view_values(narrow_view(view, "sample", row, 1))))
    dim(values) <- unname(c(view$sizes[-1], length(rows)))
    with_values(view, new_view(values, all_dimensions[c(2:5, 1)]))
  }
}

# A view or a source that shows what `other` does, and keeps its other fields.
with_values <- function(view, other) {
  set_fields(view, !!!other[c("data", "sizes", "strides", "offset")], read = other[["read"]])
}

# Part of an array along one axis, or along several with a list of indices. The axes stay.
take_along <- function(values, axis, index) {
  indices <- replace(lapply(dim(values), seq_len), axis, if (is.list(index)) index else list(index))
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

# At most `count` of the positions from 1 to `size`, evenly spread.
spread_over <- function(size, count) {
  unique(round(seq(1, size, length.out = min(size, count))))
}
