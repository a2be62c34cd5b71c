# What a network is told besides the frames: static fields, and inputs that are known ahead.

# One object, or a list of them, as a list with a label for each in messages.
as_parts <- function(value, arg, call) {
  if (is.null(value)) {
    return(list())
  }
  if (!is.list(value) || is_raster(value) || inherits(value, "POSIXlt")) {
    return(stats::setNames(list(value), arg))
  }
  labels <- rlang::names2(value)
  if (length(value) == 0 || anyDuplicated(labels[nzchar(labels)])) {
    abort_input("{.arg {arg}} must hold one or more fields, with no name twice.", call = call)
  }
  positions <- sprintf("%s[[%d]]", arg, seq_along(value))
  stats::setNames(as.list(value), ifelse(nzchar(labels), paste0(arg, "$", labels), positions))
}

# Fields on the grid of `x`, (field, height, width). They lie along the channels of an array, or where
# its times would be.
read_fields <- function(value, x, arg, call) {
  grid <- intersect(x$layout, c("height", "width"))
  stacked <- setdiff(x$layout, c("sample", if ("channel" %in% x$layout) "time"))
  frames <- read_beside(value, x, list(grid, stacked), x$view$sizes[grid], arg, call)
  values <- view_values(frames$view)
  dim(values) <- c(prod(dim(values)[1:3]), dim(values)[4:5])
  values
}

# All static fields, each standardised, as (field, height, width).
read_static <- function(static, x, call = caller_env()) {
  parts <- as_parts(static, "static", call)
  if (length(parts) == 0) {
    return(NULL)
  }
  fields <- do.call(
    rbind,
    Map(
      function(part, arg) {
        values <- read_fields(part, x, arg, call)
        view <- new_view(values, all_dimensions[3:5])
        check_has_values(view, arg, call)
        warn_of_fill_values(view, arg)
        scaling <- measure_scaling(view, 0)
        matrix((values - scaling$centre) / scaling$scale, nrow(values))
      },
      parts,
      names(parts)
    )
  )
  array(replace(fields, is.na(fields), 0), c(nrow(fields), grid_sizes(x$view)))
}

# Fields that tell the network where each cell lies, since a convolution treats all cells alike.
place_fields <- function(grid) {
  along <- function(size) seq(-sqrt(3), sqrt(3), length.out = size)
  array(rbind(along(grid[[1]]), rep(along(grid[[2]]), each = grid[[1]])), c(2, grid))
}

check_has_values <- function(view, arg, call) {
  if (anyNA(view$data) && all(is.na(view$data))) {
    abort_input("{.arg {arg}} must have some values, but all are NA.", call = call)
  }
}

# A view of each input that is known ahead, over the `steps` times from the first of `x` on. `reason`
# says why there are that many. A view's `about` has the other fields of its frames.
read_future <- function(future, x, steps, reason, call = caller_env()) {
  parts <- as_parts(future, "future", call)
  Map(
    function(part, arg) {
      is_grid <- is_raster(part) || length(dim(part)) > 2
      frames <- if (is_grid) read_in_step(part, x, steps, arg, call) else read_values(part, x, steps, reason, arg, call)
      check_has_values(frames$view, arg, call)
      c(frames$view, list(about = frames[names(frames) != "view"]))
    },
    parts,
    names(parts)
  )
}

# One value a time step: a vector, or a matrix that is (time, variable) for a series and (sample, time)
# for samples.
read_values <- function(values, x, steps, reason, arg, call) {
  if (!is.numeric(values) && !is.logical(values)) {
    abort_input("{.arg {arg}} must be numbers, an array or a raster, not {describe(values)}.", call = call)
  }
  units <- array_units(values)
  values <- check_array(if (is.array(values)) values else array(values), arg, call)
  layout <- if (!is.matrix(values)) {
    "time"
  } else if (is_series(x)) {
    c("time", "channel")
  } else {
    c("sample", "time")
  }
  frames <- new_frames(values, layout, units = units)
  view <- frames$view
  if (!"sample" %in% layout) {
    view <- repeat_view(view, x$view$sizes["sample"])
  }
  given <- given_steps(x, steps)
  if (view$sizes[["time"]] != length(given) || view$sizes[["sample"]] != x$view$sizes[["sample"]]) {
    sizes <- c(x$view$sizes["sample"], time = length(given), view$sizes["channel"])
    expected <- sizes[layout] # nolint: object_usage_linter.
    abort_input(
      c(
        "{.arg {arg}} must have shape {shape_text(expected)}, for {shape_text(layout)}, not {shape_text(dim(values))}.",
        i = "It must cover {reason}."
      ),
      call = call
    )
  }
  set_fields(frames, view = spread_view(view, given, steps))
}

future_frames <- function(view) {
  c(view$about, list(view = view))
}

is_uniform <- function(view) {
  all(grid_sizes(view) == 1)
}

# Each input's scaling, whether it has one value for the whole grid, and its variables.
describe_future <- function(future, span, rows, call) {
  if (length(future) > 0) {
    Map(
      function(view, arg) {
        variables <- admit_variables(future_frames(view), NULL, arg, call)
        c(
          measure_scaling(known_view(view, span), rows),
          list(uniform = is_uniform(view), variables = variables)
        )
      },
      future,
      names(future)
    )
  }
}

# The inputs in the fit's order: by name, where both have the same names.
order_future <- function(future, expected, call) {
  if (length(future) != length(expected)) {
    abort_input(
      "{.arg future} must have the {length(expected)} input{?s} that the fit was trained with, not {length(future)}.",
      call = call
    )
  }
  is_named <- function(parts) length(parts) > 0 && all(startsWith(names(parts), "future$"))
  if (is_named(future) && is_named(expected)) {
    if (!setequal(names(future), names(expected))) {
      abort_input("The fit needs {.arg {names(expected)}}, not {.arg {names(future)}}.", call = call)
    }
    future <- future[names(expected)]
  }
  future
}

# The same for views, which must be of the kind that the fit was trained with.
match_future <- function(future, expected, call = caller_env()) {
  future <- order_future(future, expected, call)
  for (i in seq_along(future)) {
    channels <- length(expected[[i]]$centre)
    if (future[[i]]$sizes[["channel"]] != channels || is_uniform(future[[i]]) != expected[[i]]$uniform) {
      abort_input(
        paste(
          "{.arg {names(future)[[i]]}} must have {channels} variable{?s}, as",
          "{if (expected[[i]]$uniform) 'one value a time step' else 'grids'}, like that of the fit."
        ),
        call = call
      )
    }
    admit_variables(future_frames(future[[i]]), expected[[i]]$variables, names(future)[[i]], call)
  }
  future
}

# The step that reads a frame is told what is known of the next, which it forecasts.
known_view <- function(view, span) {
  span_view(view, span, 1, span$window + span$horizon - 1)
}

# All that the network knows at each step, in the order of its channels. `start` is the position of the
# first frame of the series.
known_sources <- function(fit, future, span, start, staleness) {
  data <- fit$data
  steps <- span$window + span$horizon - 1
  static <- if (!is.null(data$static)) {
    repeat_view(new_view(data$static, all_dimensions[3:5]), c(sample = span$count, time = steps))
  }
  waves <- if (has_cycle(data)) {
    positions <- start - 1 + seq_len(span$first + span$count + steps - 1)
    known_view(new_view(season_waves(positions, data$season$period), c("time", "channel")), span)
  }
  # It tells forecasts from observations, so that the network can count the leads.
  fed_back <- if (fit$model$horizon > 1) {
    repeat_view(new_view(as.double(seq_len(steps) > span$window), "time"), c(sample = span$count))
  }
  future <- Map(future, data$future, f = function(view, input) {
    c(new_source(known_view(view, span), input), has_no_grid = input$uniform)
  })
  unscaled <- function(...) lapply(Filter(Negate(is.null), list(...)), new_source)
  unname(c(unscaled(static), future, lapply(unscaled(waves, fed_back), c, has_no_grid = TRUE), unscaled(staleness)))
}

# The channels of the stack's input: those on the grid are folded into patches.
stack_channels <- function(model, data) {
  future <- vapply(
    data$future,
    function(input) length(input$centre) * if (input$uniform) 1 else model$patch^2,
    0
  )
  on_grid <- length(data$x_scaling$centre) * (1 + marks_gaps(data)) + NROW(data$static)
  on_grid * model$patch^2 + sum(future) + 2 * has_cycle(data) + (model$horizon > 1)
}
