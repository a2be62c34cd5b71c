# What a fit remembers of the data that it was trained on, and the checks of all later data against that.
# predict(), convlstm_score() and a resumed fit all come in through admit_frames() and admit_targets().

# The channels of some frames: their names, their units ("" where unknown), and their least and greatest values.
new_variables <- function(names = NULL, units = NULL, range = NULL) {
  list(names = names, units = units, range = range)
}

# (2, channel). A channel without a value has c(Inf, -Inf).
channel_ranges <- function(frames) {
  vapply(seq_len(ncol(frames)), FUN.VALUE = c(0, 0), function(channel) {
    values <- frames[, channel, , ]
    c(min(Inf, values, na.rm = TRUE), max(-Inf, values, na.rm = TRUE))
  })
}

join_ranges <- function(a, b) {
  if (is.null(a)) b else rbind(pmin(a[1, ], b[1, ]), pmax(a[2, ], b[2, ]))
}

measure_range <- function(view) {
  samples <- seq_len(view$sizes[["sample"]]) - 1
  fold_frames(view, samples, function(range, frames) join_ranges(range, channel_ranges(frames)))
}

# Those of `first`, and those of `second` where they are unknown.
join_units <- function(first, second) {
  if (is.null(first)) second else ifelse(nzchar(first), first, second %||% "")
}

# What a fit knows of its variables once it has trained on `given` too.
join_variables <- function(given, old) {
  new_variables(old$names %||% given$names, join_units(old$units, given$units), join_ranges(old$range, given$range))
}

# Refuses frames that are not of the kind that a fit was trained on. Returns their variables.
# Of a series in files, only the `last` frames are read.
admit_frames <- function(fit, x, call = caller_env(), last = frame_count(x)) {
  data <- fit$data
  channels <- x$view$sizes[["channel"]]
  if (channels != fit_inputs(fit)) {
    abort_input("{.arg x} must have {fit_inputs(fit)} channel{?s}, not {channels}.", call = call)
  }
  check_maps_suit(fit_maps(fit), grid_sizes(x$view), call)
  if (is.null(fit$patch_shift)) {
    check_patch_suits(fit$model$patch, fit$architecture$circular, grid_sizes(x$view), call)
  }
  check_grid(x, data, is_tied = length(fit_maps(fit)) > 0, "x", "the fit", call)
  if (has_cycle(data) && !is_series(x)) {
    abort_input("A fit with a {.arg season} needs one series as {.arg x}, not samples.", call = call)
  }
  if (is_lazy(x$view) && last < frame_count(x)) {
    x$view <- narrow_view(x$view, "time", frame_count(x) - last + 1, last)
  }
  admit_variables(x, data$x_variables, "x", call)
}

# The variables of `frames`, if they are those `expected`, which is NULL for a new fit.
admit_variables <- function(frames, expected, arg, call) {
  check_names(frames, expected$names, arg, call)
  check_units(frames$units, expected$units, arg, call)
  for (units in frames$layer_units) {
    if (units_differ(units, units[[1]])) {
      abort_input("The layers of {.arg {arg}} must all be in the same units, not in {.val {units}}.", call = call)
    }
  }
  given <- new_variables(frames$channels, frames$units, measure_range(frames$view))
  if (!warn_of_fill_values(frames$view, arg, given$range) && !is.null(expected$range)) {
    warn_of_range(given$range, expected$range, arg)
  }
  invisible(given)
}

names_differ <- function(a, b) {
  !is.null(a) && !is.null(b) && !identical(unname(a), unname(b))
}

check_names <- function(frames, expected, arg, call) {
  given <- frames$channels
  if (!names_differ(given, expected)) {
    return(invisible())
  }
  if (is_shuffled(given, expected)) {
    abort_input(
      "The channels of {.arg {arg}} must be in the fit's order, {shape_text(expected)}, not {shape_text(given)}.",
      call = call
    )
  }
  hint <- "If they are the same, rename them."
  if (is.null(frames$grid) || length(given) > 1) {
    abort_input(
      c("The channels of {.arg {arg}} must be the fit's, {shape_text(expected)}, not {shape_text(given)}.", i = hint),
      call = call
    )
  }
  # terra and stars name a lone variable after its file, so another name proves nothing.
  if (!frames$is_named_after_file) {
    cli::cli_warn(
      c("{.arg {arg}} holds {.val {given}}, and the fit was trained on {.val {expected}}.", i = hint),
      class = "torchmem_warning_variables"
    )
  }
}

# Only the units package, which comes with sf and stars, knows that "mm/d" is "mm day-1".
are_same_units <- function(a, b) {
  converts_to_itself <- function() {
    converted <- units::set_units(units::as_units(c(0, 1), a), units::as_units(b), mode = "standard")
    isTRUE(all.equal(as.double(converted), c(0, 1)))
  }
  a == b || !nzchar(a) || !nzchar(b) || isTRUE(tryCatch(converts_to_itself(), error = function(error) FALSE))
}

units_differ <- function(a, b) {
  !is.null(a) && !is.null(b) && !all(unlist(Map(are_same_units, a, b)))
}

check_units <- function(given, expected, arg, call) {
  if (units_differ(given, expected)) {
    abort_input(
      c(
        "{.arg {arg}} must be in the fit's units, {.val {expected}}, not {.val {given}}.",
        i = "Convert the values. If the units are the same, give them the fit's spelling."
      ),
      call = call
    )
  }
}

# Other units, or another variable, often come with no label to tell. Real extremes stay within a few times the
# range that was seen, and never all lie outside it.
far_channels <- function(given, expected) {
  width <- expected[2, ] - expected[1, ]
  nearest <- pmax(given[1, ] - expected[2, ], expected[1, ] - given[2, ])
  farthest <- pmax(given[2, ] - expected[2, ], expected[1, ] - given[1, ])
  which(width > 0 & is.finite(given[1, ]) & (nearest > width | farthest > 5 * width))
}

warn_of_range <- function(given, expected, arg) {
  far <- far_channels(given, expected)
  if (length(far) > 0) {
    shown <- function(range) paste(signif(range[, far[[1]]], 3), collapse = " to ") # nolint: object_usage_linter.
    cli::cli_warn(
      c(
        "Channel {far[[1]]} of {.arg {arg}} runs from {shown(given)}, and the fit has seen only {shown(expected)}.",
        i = "Check that it is the same variable, in the same units."
      ),
      class = "torchmem_warning_range"
    )
  }
}

# Whether a forecast may stand for an input frame, as far as the names, units and ranges of the two can tell.
forecasts_its_inputs <- function(fit) {
  x <- fit$data$x_variables
  y <- fit$data$y_variables
  are_far <- function() !is.null(x$range) && !is.null(y$range) && length(far_channels(y$range, x$range)) > 0
  fit$model$residual ||
    (fit$model$feedback && !names_differ(x$names, y$names) && !units_differ(x$units, y$units) && !are_far())
}

# Whether the targets were other variables than the inputs, or a second series.
needs_y <- function(fit) {
  data <- fit$data
  !forecasts_its_inputs(fit) || (!is.null(data$window) && !identical(data$x_variables, data$y_variables))
}

target_text <- function(fit) {
  kinds <- if (is.null(fit$data$classes)) c("a number", "a frame") else c("a class", "a map of classes")
  unit <- if (fit$data$is_whole) "series" else if (is.null(fit$data$window)) "sample" else "time step"
  paste(kinds[[2 - fit$model$pooled]], "for each", unit)
}

# Refuses targets that are not of the kind that a fit was trained on. Returns the variables of `y`, which may be NULL.
admit_targets <- function(fit, y, call = caller_env()) {
  own <- c(fit$model$pooled, fit$data$is_whole, !is.null(fit$data$classes))
  if (!is.null(y) && any(own != c(isTRUE(y$is_index), isTRUE(y$is_whole), !is.null(y$classes)))) {
    abort_input("{.arg y} must be the fit's kind of target: {target_text(fit)}.", call = call)
  }
  if (if (is.null(y)) needs_y(fit) else y$view$sizes[["channel"]] != fit_outputs(fit)) {
    abort_input(
      "The fit's targets are not the frames of {.arg x}: {.arg y} must have them, with {fit_outputs(fit)} channel{?s}.",
      call = call
    )
  }
  if (!is.null(y)) admit_variables(y, fit$data$y_variables, "y", call)
}

# The names and units of a forecast from the frames `x`.
forecast_variables <- function(fit, x) {
  own <- fit$data$y_variables
  if (needs_y(fit)) own else new_variables(own$names %||% x$channels, join_units(x$units, own$units))
}

# Numbers by which the target frames of some consecutive rows are known again, (row, lead). An empty frame has 0.
target_marks <- function(task, rows) {
  view <- target_view((task$y %||% task$x)$view, task$span, !is.null(task$y))
  leads <- task$span$horizon
  view <- narrow_view(view, "sample", rows[[1]] + 1, length(rows))
  marks <- if (task$span$is_series) {
    # Neighbouring rows share their frames.
    frame_marks(view)[outer(seq_along(rows), seq_len(leads) - 1, "+")]
  } else {
    vapply(seq_len(leads), function(lead) frame_marks(narrow_view(view, "time", lead, 1)), double(length(rows)))
  }
  matrix(signif(marks, 7), ncol = leads)
}

# What a fit has been trained on, in all its runs: the most samples of any run, the last position in a series
# that was a target, and the marks of the targets.
describe_training <- function(task, old) {
  span <- task$span
  last <- if (span$is_series) task$start + length(task$rows$train) + span$window + span$horizon - 2
  positions <- stats::na.omit(c(old$last_target, last))
  list(
    samples = max(old$samples, length(task$rows$train)),
    last_target = if (length(positions) > 0) max(positions),
    marks = setdiff(c(old$marks, target_marks(task, task$rows$train)), 0)
  )
}

# Those of the consecutive `rows` that follow the last one with a target that the fit was trained on.
untrained_rows <- function(fit, task, rows) {
  trained <- fit$data$trained
  marks <- target_marks(task, rows)
  seen <- row(marks)[marks %in% trained$marks]
  if (task$span$is_series && !is.na(task$start)) {
    seen <- c(seen, which(task$start + rows + task$span$window <= max(trained$last_target, -Inf)))
  }
  rows[seq_along(rows) > max(seen, 0)]
}

# The cells that have had no target, in these data or in earlier ones on the same grid.
join_never_seen <- function(never_seen, x, old) {
  had_grid <- !is.null(old$sizes) && all(old$sizes[c("height", "width")] == grid_sizes(x$view))
  if (!is.null(old$never_seen)) {
    never_seen <- never_seen & old$never_seen
  } else if (had_grid && is.null(place_mismatch(x, old))) {
    return(NULL)
  }
  if (any(never_seen)) never_seen
}

# What a fit remembers of its data, after a first run or a later one. `task$variables` is from admit_variables().
describe_task <- function(task, targets, old) {
  x <- task$x
  origin <- if (is_series(x)) describe_origin(x, task$span$window, if (is.na(task$start)) 1 else task$start)
  if (!is.null(origin) && !is.null(old$origin)) {
    if (is.na(task$start)) {
      # Positions start afresh with a series that cannot be placed after the old one.
      old$trained$last_target <- NULL
      task$start <- 1
    } else {
      origin <- set_fields(old$origin, end = max(old$origin$end, origin$end))
    }
  }
  x_variables <- join_variables(task$variables$x, old$x_variables)
  list(
    # A map of labels has gaps where nobody looked, and those are what the fit is for.
    never_seen = if (!isTRUE(task$y$is_index) && !isTRUE(task$y$is_whole)) join_never_seen(targets$never_seen, x, old),
    steps = task$span$window,
    layout = x$series_layout %||% x$layout,
    window = if (task$is_series) task$span$window,
    sizes = if (is.null(x$series_steps)) x$view$sizes else replace(x$view$sizes, 1:2, c(1, x$series_steps)),
    guessed = task$guessed,
    x_variables = x_variables,
    y_variables = if (is.null(task$y)) x_variables else join_variables(task$variables$y, old$y_variables),
    grid = x$grid,
    labels = x$labels,
    origin = origin,
    trained = describe_training(task, old$trained),
    weighted = !is.null(task$weights)
  )
}
