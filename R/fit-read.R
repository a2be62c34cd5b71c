# Reads what users pass, arrays and rasters alike, as frames: a view of the values, and what is known
# of their channels, grid and times.

# `values` are an array or a view. `units` is one for all channels, or one for each. Rasters come with more: see
# fit-read-rasters.R.
new_frames <- function(values, layout, channels = NULL, units = NULL, ...) {
  view <- if (is.list(values)) values else new_view(values, layout)
  frames <- list(
    view = view,
    layout = layout,
    dimnames = dimnames(values),
    dimension_names = names(dim(values)),
    channels = channels %||% if ("channel" %in% layout) dimnames(values)[[match("channel", layout)]],
    units = if (!is.null(units)) rep_len(units, view$sizes[["channel"]]),
    ...
  )
  set_fields(
    frames,
    labels = frame_labels(frames, c("height", "width")),
    times = frames$times %||% if (is_series(frames)) label_times(frame_labels(frames, "time")$time)
  )
}

# Those of an array of the units package, or NULL.
array_units <- function(x) {
  if (inherits(x, "units")) as.character(units(x))
}

is_series <- function(frames) {
  !"sample" %in% frames$layout
}

frame_count <- function(frames) {
  frames$view$sizes[["time"]]
}

# `data` is that of the fit that will read the frames, if there is one yet.
read_frames <- function(x, layout, has_window, data = NULL, call = caller_env()) {
  if (is_raster(x)) {
    if (!is.null(layout)) {
      abort_input("A raster says what its dimensions are, so leave out {.arg layout}.", call = call)
    }
    if (!is.null(data$layout) && is.null(data$grid)) {
      abort_input(
        "The fit was trained on a plain array, in which north could be anywhere, so {.arg x} must be one too.",
        call = call
      )
    }
    frames <- read_raster(x, "x", call)
  } else {
    units <- array_units(x)
    x <- check_array(x, "x", call)
    if (!is.null(data$grid) && is.null(layout) && !is_layout(standard_names(own_names(x)))) {
      abort_input(
        c(
          "The fit was trained on a raster, so a plain array as {.arg x} needs a {.arg layout}.",
          i = "Its rows must run from north to south."
        ),
        call = call
      )
    }
    frames <- new_frames(x, resolve_layout(x, layout, data$layout, has_window, call), units = units)
  }
  with_missing_frames(frames, read_clock(frames$times, data$origin$clock, "x", call))
}

# Gives frames their clock, and a frame of NA at each missing date. `present` then says where their own frames lie.
with_missing_frames <- function(frames, clock) {
  frames$clock <- clock
  present <- if (!is.null(clock)) steps_between(frames$times[1], frames$times, clock) + 1
  if (max(present, 0) <= frame_count(frames)) {
    return(frames)
  }
  times <- times_after(frames$times[1], seq_len(max(present)) - 1, clock, frames$times)
  times[present] <- frames$times
  set_fields(frames, view = spread_view(frames$view, present, max(present)), times = times, present = present)
}

# Where the frames lie, among `steps` from the first of `x` on, of an array that has one for each frame that `x` came
# with, and for each later step.
given_steps <- function(x, steps) {
  setdiff(seq_len(steps), if (!is.null(x$present)) setdiff(seq_len(frame_count(x)), x$present))
}

# Frames that go with those of `x`. An array has the first of `layouts` that suits its rank, unless
# its own names say otherwise, and must have the named `sizes`.
read_beside <- function(value, x, layouts, sizes, arg, call) {
  if (is_raster(value) != !is.null(x$grid)) {
    abort_input(
      "{.arg {arg}} must be {if (is.null(x$grid)) 'an array' else 'a raster'}, as {.arg x} is, not {describe(value)}.",
      call = call
    )
  }
  if (is_raster(value)) {
    frames <- read_raster(value, arg, call)
    check_grid(frames, x, is_tied = TRUE, arg, "`x`", call)
    return(frames)
  }
  ranks <- lengths(layouts)
  assumed <- layouts[[match(length(dim(value)), ranks, nomatch = 1)]]
  refuse <- function(layout, came) {
    shown <- format(sizes, scientific = FALSE, trim = TRUE)
    expected <- ifelse(layout %in% names(sizes), shown[layout], "any") # nolint: object_usage_linter.
    abort_input(
      "{.arg {arg}} must have shape {shape_text(expected)}, for {shape_text(layout)}, not {came}.",
      call = call
    )
  }
  if (!is.array(value)) {
    refuse(assumed, paste("be", describe(value)))
  }
  units <- array_units(value)
  value <- check_array(value, arg, call)
  layout <- named_layout(value, assumed, arg, call, needed = c("height", "width"))
  if (length(layout) != length(dim(value)) || !all(layout %in% c(unlist(layouts), "channel"))) {
    refuse(assumed, shape_text(dim(value)))
  }
  frames <- new_frames(value, layout, units = units)
  if (any(frames$view$sizes[names(sizes)] != sizes)) {
    refuse(union(layout, names(sizes)[sizes > 1]), shape_text(dim(value)))
  }
  check_label_order(frame_labels(frames, c("sample", "time")), frame_labels(x, c("sample", "time")), arg, "`x`", call)
  check_grid(frames, x, is_tied = TRUE, arg, "`x`", call)
  frames
}

# An array's own labels along some of its dimensions.
frame_labels <- function(frames, dimensions) {
  lapply(stats::setNames(nm = dimensions), function(name) {
    if (name %in% frames$layout) frames$dimnames[[match(name, frames$layout)]]
  })
}

# Frames at the `steps` times from the first of `x` on.
read_in_step <- function(value, x, steps, arg, call) {
  align_in_time(read_steps(value, x, steps, arg, call), x, steps, arg, call)
}

read_steps <- function(value, x, steps, arg, call) {
  sizes <- c(x$view$sizes[c("sample", "height", "width")], time = length(given_steps(x, steps)))
  read_beside(value, x, list(x$layout, setdiff(x$layout, "channel")), sizes, arg, call)
}

# Dated frames are matched by their times.
align_in_time <- function(frames, x, steps, arg, call) {
  given <- given_steps(x, steps)
  if (!is.null(x$clock) && !is.null(frames$times)) {
    frames <- with_missing_frames(frames, read_clock(frames$times, x$clock, arg, call))
    frames$view <- narrow_view(frames$view, "time", match_times(frames$times, x, steps, arg, call), steps)
  } else if (frame_count(frames) != length(given)) {
    abort_input("{.arg {arg}} must have {length(given)} time step{?s}, not {frame_count(frames)}.", call = call)
  } else {
    frames$view <- spread_view(frames$view, given, steps)
  }
  frames
}
