# What the dimensions of a user's array mean, and views of it that copy nothing.

all_dimensions <- c("sample", "time", "channel", "height", "width")

# terra, stars and ncdf4 call the grid's axes x and y.
standard_names <- function(labels) {
  replace(replace(labels, labels == "y", "height"), labels == "x", "width")
}

check_array <- function(x, arg = caller_arg(x), call = caller_env()) {
  force(arg)
  if (!is.array(x) || !typeof(x) %in% c("double", "integer", "logical") || is.factor(x)) {
    abort_input(
      c(
        "{.arg {arg}} must be a numeric or logical array, not {describe(x)}.",
        i = if (is_tensor(x)) "Convert it with {.fn as.array}, or use {.fn nn_convlstm}."
      ),
      call = call
    )
  }
  if (length(x) == 0) {
    abort_input(
      "{.arg {arg}} must have no empty dimension, but its shape is {shape_text(dim(x))}.",
      call = call
    )
  }
  if (is.object(x) || !is.double(x)) {
    x <- array(as.double(unclass(x)), dim(x), dimnames(x))
  }
  largest_float <- 3.4e38
  if (largest_magnitude(x) > largest_float) {
    at <- which(abs(x) > largest_float)[[1]] # nolint: object_usage_linter.
    abort_input(
      c(
        paste(
          "{.arg {arg}} must be finite in float32, but {.code {arg}[{toString(arrayInd(at, dim(x)))}]}",
          "is {format(x[[at]])}."
        ),
        i = "Use NA for missing values."
      ),
      call = call
    )
  }
  x
}

largest_magnitude <- function(x) {
  max(max(0, x, na.rm = TRUE), -min(0, x, na.rm = TRUE))
}

default_layout <- function(x, is_series, call) {
  rank <- length(dim(x))
  if (rank == 4 && !is_series) {
    abort_input(
      c(
        "{.arg x} has shape {shape_text(dim(x))}, which could mean more than one thing.",
        i = "For one series (time, channel, height, width), give {.arg window}.",
        i = 'For samples, use {.code layout = c("sample", "time", "height", "width")}.'
      ),
      call = call
    )
  }
  if (!rank %in% 3:5) {
    abort_input(
      "{.arg x} must have 3 to 5 dimensions, such as (sample, time, channel, height, width), not {rank}.",
      call = call
    )
  }
  setdiff(all_dimensions, list(c("sample", "channel"), "sample", NULL)[[rank - 2]])
}

# An array whose own dimension names contradict the layout that nobody confirmed.
check_named_dimensions <- function(x, layout, call) {
  own <- names(dim(x)) %||% names(dimnames(x))
  if (any(standard_names(own) %in% all_dimensions & standard_names(own) != layout)) {
    abort_input(
      c(
        "The dimensions of {.arg x} are named {shape_text(own)}, not {shape_text(layout)}.",
        i = 'Say what they are, as in {.code layout = c("x", "y", "time")}.'
      ),
      call = call
    )
  }
}

resolve_layout <- function(x, layout, is_series, call = caller_env()) {
  if (is.null(layout)) {
    layout <- default_layout(x, is_series, call)
    check_named_dimensions(x, layout, call)
    return(layout)
  }
  labels <- if (is.character(layout) && !anyNA(layout)) standard_names(unname(layout))
  if (
    !all(labels %in% all_dimensions) ||
      anyDuplicated(labels) ||
      !all(c("time", "height", "width") %in% labels)
  ) {
    abort_input(
      c(
        "{.arg layout} must name each dimension of {.arg x} once, not be {describe(layout)}.",
        i = 'It needs "time", "height" (or "y") and "width" (or "x"), and may have "sample" and "channel".'
      ),
      call = call
    )
  }
  if (length(labels) != length(dim(x))) {
    abort_input(
      paste(
        "{.arg x} must have {length(labels)} dimensions, {shape_text(labels)}, not",
        "{length(dim(x))}: its shape is {shape_text(dim(x))}."
      ),
      call = call
    )
  }
  labels
}

# `x` as (sample, time, channel, height, width). A dimension that it lacks has size 1.
new_view <- function(x, layout) {
  sizes <- strides <- stats::setNames(rep(1, 5), all_dimensions)
  sizes[layout] <- dim(x)
  strides[layout] <- cumprod(c(1, utils::head(as.double(dim(x)), -1)))
  list(data = x, sizes = sizes, strides = strides, offset = 0)
}

narrow_view <- function(view, dimension, first, count) {
  view$offset <- view$offset + (first - 1) * view$strides[[dimension]]
  view$sizes[[dimension]] <- count
  view
}

# The `count` windows of a series, each one step later than the one before, as samples.
slide_view <- function(view, count) {
  view$sizes[["sample"]] <- count
  view$strides[["sample"]] <- view$strides[["time"]]
  view
}

drop_time <- function(view) {
  view$sizes <- view$sizes[-2]
  view$strides <- view$strides[-2]
  view
}

# A copy of what a view shows.
view_values <- function(view) {
  steps <- Map(function(size, stride) (seq_len(size) - 1) * stride, view$sizes, view$strides)
  index <- Reduce(function(a, b) outer(a, b, "+"), steps) + view$offset + 1
  array(view$data[as.vector(index)], unname(view$sizes))
}

# From (sample, time, channel, height, width) back to the user's order.
to_layout <- function(values, layout) {
  present <- all_dimensions %in% layout
  dim(values) <- dim(values)[present]
  aperm(values, match(layout, all_dimensions[present]))
}
