# Targets other than the frames of `x`: a second series, an index with no grid, or classes. Their frames may have
#
#   is_index   TRUE where each step or sample has one value, on a grid of 1 x 1
#   is_whole   TRUE where a whole series has one target
#   classes    list(labels, values, name): each class is a channel of zeros and ones. `values` and `name` are those of
#              a raster's table of levels. A fit adds their `shares` of its training targets.

most_classes <- 256

new_classes <- function(labels, values = seq_along(labels), name = "class") {
  is_first <- !duplicated(labels) & !is.na(labels)
  list(labels = as.character(labels[is_first]), values = as.double(values[is_first]), name = name)
}

# The targets of a series or of samples. `classes` are those that the fit has, if any. With `may_be_whole`, a series may
# have one number or one map of numbers.
read_targets <- function(y, x, classes, call, may_be_whole = FALSE) {
  own <- NULL
  if (is.factor(y) || is.character(y)) {
    labels <- if (is.factor(y)) levels(y) else classes$labels %||% sort(unique(c(y)), method = "radix")
    own <- new_classes(union(labels, y))
    y <- structure(match(y, own$labels), dim = dim(y), dimnames = dimnames(y), names = names(y))
  }
  frames <- if (is_series(x)) {
    read_series_targets(y, x, !is.null(own), may_be_whole, call)
  } else if (is_raster(y) || length(dim(y)) > 2) {
    read_beside(
      y,
      x,
      list(setdiff(x$layout, "time"), x$layout),
      x$view$sizes[c("sample", "height", "width")],
      "y",
      call
    )
  } else {
    read_sample_index(y, x, call)
  }
  own <- own %||% frames$classes
  if (is.null(own)) frames else one_hot(frames, own, classes %||% own, call)
}

read_series_targets <- function(y, x, is_factor, may_be_whole, call) {
  steps <- frame_count(x)
  grid <- intersect(x$layout, c("height", "width"))
  is_map <- is.matrix(y) && (is_factor || (may_be_whole && all(dim(y) == x$view$sizes[grid])))
  frames <- if (is_map) {
    read_beside(y, x, list(grid), x$view$sizes[grid], "y", call)
  } else if (is_raster(y) || length(dim(y)) > 2) {
    read_steps(y, x, steps, "y", call)
  } else {
    read_index(y, c("time", "channel"), call)
  }
  if (frame_count(frames) == 1 && (is_factor || may_be_whole || !is.null(frames$classes))) {
    return(set_fields(frames, is_whole = TRUE))
  }
  align_in_time(frames, x, steps, "y", call)
}

# A vector, or a matrix whose dimensions are `layout`.
read_index <- function(y, layout, call) {
  if (!is.numeric(y) && !is.logical(y)) {
    abort_input("{.arg y} must be numbers, a factor, an array or a raster, not {describe(y)}.", call = call)
  }
  is_monthly <- stats::is.ts(y) && stats::frequency(y) == 12 && layout[[1]] == "time"
  values <- check_array(as.array(unclass(y)), "y", call)
  new_frames(
    values,
    layout[seq_along(dim(values))],
    units = array_units(y),
    times = if (is_monthly) first_of_month(round(12 * c(stats::time(y)))),
    is_index = TRUE
  )
}

read_sample_index <- function(y, x, call) {
  frames <- read_index(y, c("sample", "time"), call)
  counts <- c(x$view$sizes[["sample"]], frames$view$sizes[["sample"]])
  if (counts[[1]] != counts[[2]]) {
    abort_input(
      "{.arg y} must have a value or a row for each of the {counts[[1]]} sample{?s}, not {counts[[2]]}.",
      call = call
    )
  }
  check_label_order(frame_labels(frames, "sample"), frame_labels(x, "sample"), "y", "`x`", call)
  frames
}

# From frames that hold the numbers of their `own` classes, to a channel for each of `classes`.
one_hot <- function(frames, own, classes, call) {
  count <- length(classes$labels)
  if (count < 2 || count > most_classes || frames$view$sizes[["channel"]] > 1) {
    abort_input(
      c(
        "{.arg y} must be one variable with 2 to {most_classes} classes, not {count}.",
        i = if (count > most_classes) "{.fn droplevels} removes those that do not occur."
      ),
      call = call
    )
  }
  view <- one_hot_view(frames$view, own$labels, classes$labels, call)
  set_fields(frames, view = view, classes = classes, channels = classes$labels, units = NULL, layer_units = NULL)
}

one_hot_view <- function(view, own, labels, call) {
  if (is_lazy(view) || (view$sizes[["sample"]] == 1 && prod(view$sizes) * length(labels) > most_values_in_memory)) {
    return(change_lazily(view, one_hot_block(own, labels, NULL), length(labels)))
  }
  one_hot_block(own, labels, call)(view)
}

one_hot_block <- function(own, labels, call) {
  force(list(own, labels, call))
  function(block, ...) {
    numbers <- view_values(block)
    unknown <- setdiff(own[unique(numbers[!is.na(numbers)])], labels)
    if (length(unknown) > 0) {
      abort_input("{.arg y} must have only the classes {.val {labels}}, not {.val {unknown}}.", call = call)
    }
    values <- outer(match(own, labels)[numbers], seq_along(labels), "==") + 0
    dim(values) <- c(dim(numbers)[-3], length(labels))
    new_view(values, all_dimensions[c(1, 2, 4, 5, 3)])
  }
}

# The number of each cell's likeliest class, for an array that ends in (class, height, width).
likeliest_class <- function(probabilities) {
  axis <- length(dim(probabilities)) - 2
  sizes <- dim(probabilities)
  by_class <- matrix(aperm(probabilities, c(seq_along(sizes)[-axis], axis)), ncol = sizes[[axis]])
  array(max.col(by_class, "first"), replace(sizes, axis, 1))
}

as_classes <- function(numbers, classes) {
  structure(
    as.integer(numbers),
    dim = dim(numbers),
    dimnames = dimnames(numbers),
    names = names(numbers),
    levels = classes$labels,
    class = "factor"
  )
}

# From (sample, lead, level, channel, 1, 1) to a vector or an array of those dimensions that vary. A series has leads.
restore_index <- function(values, frames, times, levels, variables) {
  sizes <- stats::setNames(dim(values)[c(1, 2, 4, 3)], c("sample", "lead", "channel", "quantile"))
  labels <- list(frame_labels(frames, "sample")$sample, if (!is.null(times)) format(times), variables$names, levels)
  is_kept <- sizes > 1 | c(!is_series(frames), is_series(frames), FALSE, FALSE)
  values <- array(
    aperm(values, c(1, 2, 4, 3, 5, 6)),
    unname(sizes[is_kept]),
    stats::setNames(labels, names(sizes))[is_kept]
  )
  if (sum(is_kept) == 1) stats::setNames(c(values), dimnames(values)[[1]]) else values
}
