# Several series, such as storms or scenes. Each is cut into its own windows, and those are samples.

is_series_list <- function(x) {
  rlang::is_bare_list(x)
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
        "{.arg {arg}} must be one series, with the channels and the size of grid of the first: {frame_sizes(first$view)}.",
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

# Frames that have a sample for each run of `steps` frames of each series. `series_layout` and `series_steps` say what
# they came from.
cut_into_samples <- function(all, steps, call) {
  counts <- vapply(all, frame_count, 0)
  if (any(counts < steps)) {
    abort_input(
      "Each series must have the {steps} frames of a window and its horizon, but {.arg x[[{which.min(counts)}]]} has {min(counts)}.",
      call = call
    )
  }
  first <- all[[1]]
  windows <- lapply(all, function(series) {
    span <- new_span(steps, 0, frame_count(series) - steps + 1, is_series = TRUE)
    aperm(view_values(span_view(series$view, span, 0, steps)), c(2:5, 1))
  })
  values <- array(unlist(windows), c(steps, frame_sizes(first$view), sum(counts - steps + 1)))
  set_fields(
    first,
    view = new_view(values, all_dimensions[c(2:5, 1)]),
    layout = c(first$layout, "sample"),
    dimnames = NULL,
    times = NULL,
    clock = NULL,
    present = NULL,
    series_layout = first$layout,
    series_steps = sum(counts)
  )
}
