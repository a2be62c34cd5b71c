# Several series, such as storms or scenes. Each is cut into its own windows, and those are samples.

is_series_list <- function(x) {
  rlang::is_bare_list(x)
}

# list(x, y, window, horizon): the frames of `x` and `y`. A list of series, and a series with one target for the whole,
# come as samples, which need no window. `data` is that of the fit, if there is one yet.
read_examples <- function(x, y, layout, window, horizon, data, call) {
  is_list <- is_series_list(x)
  all <- if (is_list) {
    read_series_list(x, layout, data, call)
  } else {
    list(read_frames(x, layout, !is.null(window), data, call))
  }
  targets <- if (is.null(y)) {
    NULL
  } else if (is_list) {
    read_target_list(y, all, data$classes, call)
  } else {
    list(read_targets(y, all[[1]], data$classes, call, may_be_whole = isTRUE(data$is_whole)))
  }
  is_whole <- isTRUE(targets[[1]]$is_whole)
  if (!is_list && !is_whole) {
    return(list(x = all[[1]], y = targets[[1]], window = window, horizon = horizon))
  }
  if (is_whole && !identical(as.double(horizon %||% 1), 1)) {
    abort_input("{.arg y} has one target for a whole series, so leave out {.arg horizon}.", call = call)
  }
  horizon <- horizon %||% 1
  counts <- vapply(all, frame_count, 0)
  window <- window %||%
    data$steps %||%
    if (is_whole) min(counts) else default_window(min(counts), horizon, targets[[1]])
  steps <- window + if (is_whole) 0 else horizon
  if (any(counts < steps)) {
    abort_input(
      "Each series must have the {steps} frames of one sample, but series {which.min(counts)} has {min(counts)}.",
      call = call
    )
  }
  cut <- function(series, skip, length) cut_into_samples(series, counts - steps + 1, skip, length)
  list(
    x = set_fields(cut(all, 0, if (is.null(y)) steps else window), series_steps = sum(counts)),
    y = if (!is.null(y)) cut(targets, if (is_whole) 0 else window, horizon),
    horizon = horizon
  )
}

# `y` has an element for each of `all`, the series of `x`.
read_target_list <- function(y, all, classes, call) {
  if (is_raster(y) || !is.null(dim(y)) || length(y) != length(all)) {
    abort_input(
      "{.arg y} must be a vector or a list, with an element for each of the {length(all)} series.",
      call = call
    )
  }
  if (is.character(y)) {
    y <- factor(y, union(classes$labels, sort(y, method = "radix")))
  }
  first <- read_targets(y[[1]], all[[1]], classes, call, may_be_whole = TRUE)
  lapply(seq_along(all), function(i) {
    own <- if (i == 1) first else read_targets(y[[i]], all[[i]], first$classes, call, may_be_whole = TRUE)
    kind <- function(frames) list(frame_sizes(frames$view), frames$classes, frames$is_whole, frames$is_index)
    if (!identical(kind(own), kind(first))) {
      abort_input("{.arg y[[{i}]]} must be the same kind of target as the first.", call = call)
    }
    own
  })
}

read_series_list <- function(x, layout, data, call) {
  if (length(x) == 0) {
    abort_input("{.arg x} must have at least one series, but is an empty list.", call = call)
  }
  all <- lapply(x, read_frames, layout, has_window = TRUE, data, call)
  first <- all[[1]]
  for (i in seq_along(all)) {
    arg <- sprintf("x[[%d]]", i)
    if (!is_series(all[[i]]) || !identical(frame_sizes(all[[i]]$view), frame_sizes(first$view))) {
      abort_input(
        "{.arg {arg}} must be one series, with the channels and the size of grid of the first.",
        call = call
      )
    }
    check_grid(all[[i]], first, is_tied = FALSE, arg, "the first series", call)
    check_names(all[[i]], first$channels, arg, call)
    check_units(all[[i]]$units, first$units, arg, call)
    if (!is.null(first$clock)) read_clock(all[[i]]$times, first$clock, arg, call)
  }
  all
}

# Frames with `counts` samples from each series. Each has the `steps` frames that follow its first `skip`, or else the
# one target of its whole series. `series_layout` says what they came from.
cut_into_samples <- function(all, counts, skip, steps) {
  first <- all[[1]]
  views <- Map(all, counts, f = function(series, count) {
    if (isTRUE(series$is_whole)) {
      repeat_view(series$view, c(sample = count))
    } else {
      span_view(series$view, new_span(steps, 0, count, is_series = TRUE), skip, steps)
    }
  })
  view <- views[[1]]
  if (sum(counts) > 1) {
    values <- unlist(lapply(views, function(view) aperm(view_values(view), c(2:5, 1))))
    view <- new_view(array(values, c(steps, frame_sizes(view), sum(counts))), all_dimensions[c(2:5, 1)])
  }
  set_fields(
    first,
    view = view,
    layout = c(first$layout, "sample"),
    dimnames = NULL,
    times = NULL,
    clock = NULL,
    present = NULL,
    series_layout = first$layout
  )
}
