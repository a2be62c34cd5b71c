# What a fit remembers of the data that it was trained on, and the checks of all later data against that.
# predict(), convlstm_score() and a resumed fit all come in through admit_frames() and admit_variables().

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

# `old` is what a resumed fit knew before.
describe_variables <- function(frames, old = NULL) {
  units <- if (!is.null(old$units)) ifelse(nzchar(old$units), old$units, frames$units %||% "") else frames$units
  new_variables(old$names %||% frames$channels, units, join_ranges(old$range, measure_range(frames$view)))
}

# Refuses frames that are not of the kind that a fit was trained on.
admit_frames <- function(fit, x, call = caller_env()) {
  data <- fit$data
  channels <- x$view$sizes[["channel"]]
  if (channels != fit_inputs(fit)) {
    abort_input("{.arg x} must have {fit_inputs(fit)} channel{?s}, not {channels}.", call = call)
  }
  check_maps_suit(fit_maps(fit), grid_sizes(x$view), call)
  check_patch_suits(fit$model$patch, fit$architecture$circular, grid_sizes(x$view), call)
  check_grid(x, data, is_tied = length(fit_maps(fit)) > 0, "x", "the fit", call)
  if (!is.null(data$season) && !is_series(x)) {
    abort_input("A fit with a {.arg season} needs one series as {.arg x}, not samples.", call = call)
  }
  admit_variables(x, data$x_variables, "x", call)
}

# `expected` is NULL for a new fit.
admit_variables <- function(frames, expected, arg, call) {
  check_names(frames, expected$names, arg, call)
  check_units(frames$units, expected$units, arg, call)
  if (!warn_of_fill_values(frames$view, arg) && !is.null(expected$range)) {
    warn_of_range(measure_range(frames$view), expected$range, arg)
  }
}

check_names <- function(frames, expected, arg, call) {
  given <- frames$channels
  if (is.null(given) || is.null(expected) || identical(unname(given), unname(expected))) {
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

check_units <- function(given, expected, arg, call) {
  if (!is.null(given) && !is.null(expected) && !all(unlist(Map(are_same_units, given, expected)))) {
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
warn_of_range <- function(given, expected, arg) {
  width <- expected[2, ] - expected[1, ]
  nearest <- pmax(given[1, ] - expected[2, ], expected[1, ] - given[2, ])
  farthest <- pmax(given[2, ] - expected[2, ], expected[1, ] - given[1, ])
  far <- which(width > 0 & is.finite(given[1, ]) & (nearest > width | farthest > 5 * width))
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

# Numbers by which the target frames of some consecutive rows are known again. An empty frame has 0.
target_marks <- function(task, rows) {
  view <- target_view((task$y %||% task$x)$view, task$span, !is.null(task$y))
  unlist(fold_frames(view, rows, result = list(), function(marks, frames) {
    frames <- matrix(replace(frames, is.na(frames), 0), nrow(frames))
    c(marks, list(signif(drop(frames %*% sin(seq_len(ncol(frames)))), 7)))
  }))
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
  seen <- which(target_marks(task, rows) %in% trained$marks)
  is_series <- task$span$is_series
  # The marks are those of a series' frames, or else those of each sample at each lead.
  seen <- if (is_series) seen else unlist(lapply(seq_along(rows), function(i) {
    if (length(seen) > 0 && any(target_marks(task, rows[[i]]) %in% trained$marks)) i
  }))
  if (is_series && !is.na(task$start)) {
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

# What a fit remembers of its data, after a first run or a later one.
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
  x_variables <- describe_variables(x, old$x_variables)
  list(
    never_seen = join_never_seen(targets$never_seen, x, old),
    steps = task$span$window,
    layout = x$layout,
    window = if (is_series(x)) task$span$window,
    sizes = x$view$sizes,
    guessed = task$guessed,
    x_variables = x_variables,
    y_variables = if (is.null(task$y)) x_variables else describe_variables(task$y, old$y_variables),
    grid = x$grid,
    labels = x$labels,
    origin = origin,
    trained = describe_training(task, old$trained),
    weighted = !is.null(task$weights)
  )
}
