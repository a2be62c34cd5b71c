# Reads what users pass, arrays and rasters alike, as frames: a view of the values, and what is known
# of their channels, grid and times.

new_frames <- function(values, layout, channels = NULL, grid = NULL, times = NULL, restore = NULL) {
  list(
    view = new_view(values, layout),
    layout = layout,
    channels = channels %||% if ("channel" %in% layout) dimnames(values)[[match("channel", layout)]],
    grid = grid, # a raster's cell centres, list(x, y, lonlat), with the rows from north to south
    times = times,
    restore = restore # a raster's way back: see fit-rasters.R
  )
}

is_series <- function(frames) {
  !"sample" %in% frames$layout
}

frame_count <- function(frames) {
  frames$view$sizes[["time"]]
}

# `data` is that of the fit that will read the frames, if there is one yet.
read_frames <- function(x, layout, has_window, data = NULL, call = caller_env()) {
  if (!is_raster(x)) {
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
    return(new_frames(x, resolve_layout(x, layout, data$layout, has_window, call)))
  }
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
  frames$clock <- read_clock(frames$times, data$origin$clock, "x", call)
  frames
}

grid_text <- function(grid) {
  sprintf(
    "%d x %d cells, with x from %g to %g and y from %g to %g",
    length(grid$y),
    length(grid$x),
    min(grid$x),
    max(grid$x),
    min(grid$y),
    max(grid$y)
  )
}

check_same_grid <- function(grid, expected, arg, whose, call) {
  agree <- function(a, b) {
    length(a) == length(b) && all(abs(a - b) <= 0.01 * diff(range(b)) / length(b) + 1e-9 * abs(b))
  }
  if (!agree(grid$x, expected$x) || !agree(grid$y, expected$y)) {
    abort_input(
      c(
        "{.arg {arg}} must be on the grid of {whose}: {grid_text(expected)}.",
        x = "It has {grid_text(grid)}.",
        i = "Use {.fn terra::resample} or {.fn stars::st_warp}."
      ),
      call = call
    )
  }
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
    check_same_grid(frames$grid, x$grid, arg, "`x`", call)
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
  value <- check_array(value, arg, call)
  layout <- named_layout(value, assumed, arg, call, needed = c("height", "width"))
  if (length(layout) != length(dim(value)) || !all(layout %in% c(unlist(layouts), "channel"))) {
    refuse(assumed, shape_text(dim(value)))
  }
  frames <- new_frames(value, layout)
  if (any(frames$view$sizes[names(sizes)] != sizes)) {
    refuse(union(layout, names(sizes)[sizes > 1]), shape_text(dim(value)))
  }
  check_label_order(frames, frame_labels(x, setdiff(all_dimensions, "channel")), arg, "`x`", call)
  frames
}

# An array's own labels along some of its dimensions.
frame_labels <- function(frames, dimensions) {
  lapply(stats::setNames(nm = dimensions), function(name) {
    if (name %in% frames$layout) dimnames(frames$view$data)[[match(name, frames$layout)]]
  })
}

# The same labels in another order, such as latitudes from south to north, would misalign two arrays.
check_label_order <- function(frames, expected, arg, whose, call) {
  shuffled <- unlist(Map(is_shuffled, frame_labels(frames, names(expected)), expected))
  if (any(shuffled)) {
    abort_input(
      "{.arg {arg}} has the labels of {whose} along its {names(expected)[shuffled]}, but in another order.",
      call = call
    )
  }
}

is_shuffled <- function(labels, expected) {
  length(labels) == length(expected) && setequal(labels, expected) && !identical(labels, expected)
}

# Frames at the `steps` times from the first of `x` on. Dated rasters are matched by their times.
read_in_step <- function(value, x, steps, arg, call) {
  sizes <- c(x$view$sizes[c("sample", "height", "width")], time = steps)
  frames <- read_beside(value, x, list(x$layout, setdiff(x$layout, "channel")), sizes, arg, call)
  if (!is.null(x$clock) && !is.null(frames$times)) {
    frames$view <- narrow_view(frames$view, "time", match_times(frames$times, x, steps, arg, call), steps)
  } else if (frame_count(frames) != steps) {
    abort_input("{.arg {arg}} must have {steps} time step{?s}, not {frame_count(frames)}.", call = call)
  }
  frames
}

# A second series at the times of `x`, or the frames that follow each of its samples.
read_targets <- function(y, x, call = caller_env()) {
  if (is_series(x)) {
    return(read_in_step(y, x, frame_count(x), "y", call))
  }
  sizes <- x$view$sizes[c("sample", "height", "width")]
  read_beside(y, x, list(setdiff(x$layout, "time"), x$layout), sizes, "y", call)
}

# Refuses frames that are not of the kind that a fit was trained on.
check_frames_suit <- function(fit, x, call = caller_env()) {
  data <- fit$data
  channels <- x$view$sizes[["channel"]]
  if (channels != fit_inputs(fit)) {
    abort_input("{.arg x} must have {fit_inputs(fit)} channel{?s}, not {channels}.", call = call)
  }
  check_channel_order(x$channels, data$x_channels, "x", call)
  check_label_order(x, data$labels %||% list(), "x", "the fit's data", call)
  check_maps_suit(fit_maps(fit), grid_sizes(x$view), call)
  check_patch_suits(fit$model$patch, fit$architecture$circular, grid_sizes(x$view), call)
  if (length(fit_maps(fit)) > 0 && !is.null(x$grid) && !is.null(data$grid)) {
    check_same_grid(x$grid, data$grid, "x", "the fit", call)
  }
  if (!is.null(data$season) && !is_series(x)) {
    abort_input("A fit with a {.arg season} needs one series as {.arg x}, not samples.", call = call)
  }
}

check_channel_order <- function(channels, expected, arg, call) {
  if (is_shuffled(channels, expected)) {
    abort_input(
      "The channels of {.arg {arg}} must be in the fit's order, {shape_text(expected)}, not {shape_text(channels)}.",
      call = call
    )
  }
}

# What ties a fit to its grid, each as (channel, height, width, ...).
fit_maps <- function(fit) {
  data <- fit$data
  maps <- list("cells that are always missing" = data$never_seen, "static fields" = data$static)
  Filter(Negate(is.null), c(maps, list("a climatology" = data$season$x)))
}

check_maps_suit <- function(maps, sizes, call) {
  if (length(maps) > 0 && any(dim(maps[[1]])[2:3] != sizes)) {
    abort_input(
      paste(
        "The fit has {names(maps)[[1]]}, so the grid must be its own,",
        "{shape_text(dim(maps[[1]])[2:3])}, not {shape_text(sizes)}."
      ),
      call = call
    )
  }
}

check_patch_suits <- function(patch, circular, sizes, call) {
  if (patch > max(sizes)) {
    abort_input(
      "{.arg patch} must be no larger than the grid, {shape_text(sizes)}, not {patch}.",
      call = call
    )
  }
  if (any(circular & sizes %% patch != 0)) {
    abort_input(
      "{.arg patch} must divide each axis that wraps around, but it is {patch} and the grid is {shape_text(sizes)}.",
      call = call
    )
  }
}
