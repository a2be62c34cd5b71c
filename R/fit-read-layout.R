# What the dimensions of a user's array mean.

dimension_aliases <- c(
  x = "width",
  lon = "width",
  longitude = "width",
  y = "height",
  lat = "height",
  latitude = "height",
  band = "channel",
  variable = "channel"
)

standard_names <- function(labels) {
  labels <- tolower(iconv(unname(labels), to = "ASCII", sub = "?"))
  unname(ifelse(labels %in% names(dimension_aliases), dimension_aliases[labels], labels))
}

is_layout <- function(labels, needed = c("time", "height", "width")) {
  all(labels %in% all_dimensions) && !anyDuplicated(labels) && all(needed %in% labels)
}

own_names <- function(x) {
  names(dim(x)) %||% names(dimnames(x))
}

# Whether an array's own names say that a dimension is something other than `layout` does.
contradicts_names <- function(x, layout) {
  own <- standard_names(own_names(x))
  length(own) == length(layout) && any(own %in% all_dimensions & own != layout)
}

# The layout that an array's own names give, and else `assumed`, which they must not contradict.
named_layout <- function(x, assumed, arg, call, needed = c("time", "height", "width")) {
  own <- standard_names(own_names(x))
  if (length(own) > 0 && is_layout(own, needed)) {
    return(own)
  }
  if (contradicts_names(x, assumed)) {
    abort_input(
      c(
        "The dimensions of {.arg {arg}} are named {shape_text(own_names(x))}, not {shape_text(assumed)}.",
        i = 'Name them all, with names such as "time", "lat" and "lon", or give {.arg layout}.'
      ),
      call = call
    )
  }
  assumed
}

check_array <- function(x, arg = caller_arg(x), call = caller_env()) {
  force(arg)
  if (!is.array(x) || !typeof(x) %in% c("double", "integer", "logical") || is.factor(x)) {
    abort_input(
      c(
        "{.arg {arg}} must be a numeric or logical array, a SpatRaster or a stars object, not {describe(x)}.",
        i = if (is_tensor(x)) "Convert it with {.fn as.array}, or use {.fn nn_convlstm}.",
        i = if (isS4(x) && identical(attr(class(x), "package"), "raster")) {
          "Convert it with {.fn terra::rast}."
        }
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
    # A 64-bit integer is a double in name only.
    x <- array(as.double(if (inherits(x, "integer64")) x else unclass(x)), dim(x), dimnames(x))
  }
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

largest_float <- 3.4e38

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

check_layout <- function(layout, x, call) {
  labels <- if (is.character(layout) && !anyNA(layout)) standard_names(layout)
  if (!is_layout(labels)) {
    abort_input(
      c(
        "{.arg layout} must name each dimension of {.arg x} once, not be {describe(layout)}.",
        i = paste(
          'It needs "time", "height" (or "y", "lat") and "width" (or "x", "lon"), and may have',
          '"sample" and "channel".'
        )
      ),
      call = call
    )
  }
  if (contradicts_names(x, labels)) {
    cli::cli_warn(
      "The dimensions of {.arg x} are named {shape_text(own_names(x))}, but are read as {shape_text(labels)}.",
      class = "torchmem_warning_layout"
    )
  }
  labels
}

# In order of precedence: the `layout` given, the array's own names, the fit's, and the default.
resolve_layout <- function(x, layout, remembered, is_series, call) {
  layout <- if (is.null(layout)) {
    named_layout(x, remembered %||% default_layout(x, is_series, call), "x", call)
  } else {
    check_layout(layout, x, call)
  }
  if (length(layout) != length(dim(x))) {
    abort_input(
      paste(
        "{.arg x} must have {length(layout)} dimensions, {shape_text(layout)}, not",
        "{length(dim(x))}: its shape is {shape_text(dim(x))}."
      ),
      call = call
    )
  }
  layout
}

# From (sample, time, level, channel, height, width) to the order and the names of the array that
# `frames` came from. Several channels, if it has none, and several levels make last dimensions.
restore_array <- function(values, frames, times, levels, variables) {
  added <- c(
    channel = if (dim(values)[[4]] > 1 && !"channel" %in% frames$layout) "channel",
    quantile = if (length(levels) > 1) "level"
  )
  layout <- c(frames$layout, unname(added))
  internal <- append(all_dimensions, "level", after = 2)
  dim(values) <- dim(values)[internal %in% layout]
  values <- aperm(values, match(layout, intersect(internal, layout)))

  if (!is.null(frames$dimension_names)) {
    dim(values) <- stats::setNames(dim(values), c(frames$dimension_names, names(added)))
  }
  if (!is.null(frames$dimnames) || length(added) > 0) {
    labels <- c(
      frames$dimnames %||% vector("list", length(frames$layout)),
      lapply(added, function(name) as.character(levels))
    )
    labels[layout == "time"] <- list(if (!is.null(times)) format(times))
    labels[layout == "channel"] <- list(variables$names)
    dimnames(values) <- labels
  }
  values
}
