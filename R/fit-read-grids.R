# Where the cells of some frames lie: a raster's `grid`, or an array's `labels` along its height and width.

# `x` and `y` are the cells' centres, with the rows from north to south. Where the grid is not rectilinear, they are
# those of its first row and column. `crs` is a PROJ string, or NULL.
new_grid <- function(x, y, lonlat, crs = NULL, rectilinear = TRUE) {
  list(x = x, y = y, lonlat = lonlat, crs = crs, rectilinear = rectilinear)
}

# Without the words that only some versions of PROJ add.
plain_crs <- function(proj) {
  words <- unlist(strsplit(proj[!is.na(proj)], " +"))
  words <- words[!grepl("^[+](no_defs|type=crs|towgs84=[0,]+)$", words)]
  if (length(words) > 0) paste(words, collapse = " ")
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

are_same_centres <- function(a, b) {
  length(a) == length(b) && all(abs(a - b) <= 0.01 * diff(range(b)) / length(b) + 1e-9 * abs(b))
}

# Labels as numbers, or NULL unless they all are.
as_coordinates <- function(labels) {
  numbers <- suppressWarnings(as.double(labels))
  if (length(numbers) > 0 && all(is.finite(numbers))) numbers
}

is_shuffled <- function(labels, expected) {
  length(labels) == length(expected) && setequal(labels, expected) && !identical(labels, expected)
}

are_same_labels <- function(a, b) {
  if (is.null(as_coordinates(a)) || is.null(as_coordinates(b))) {
    return(is.null(a) || is.null(b) || identical(a, b))
  }
  are_same_centres(as_coordinates(a), as_coordinates(b))
}

# A mismatch is between frames, or a fit's data. It is the lines of an error about
# `{arg}` and `{whose}`, or NULL.

# Whether a cell of one is another place than the same cell of the other.
place_mismatch <- function(given, expected) {
  if (!is.null(given$grid) && !is.null(expected$grid)) {
    if (!are_same_centres(given$grid$x, expected$grid$x) || !are_same_centres(given$grid$y, expected$grid$y)) {
      return(c(
        "{.arg {arg}} must be on the grid of {whose}: {grid_text(expected$grid)}.",
        x = "It has {grid_text(given$grid)}.",
        i = "Use {.fn terra::resample} or {.fn stars::st_warp}."
      ))
    }
  }
  for (axis in c("height", "width")) {
    if (!are_same_labels(given$labels[[axis]], expected$labels[[axis]])) {
      return(sprintf(
        paste(
          "{.arg {arg}} must have the labels of {whose} along its %1$s,",
          "{describe(utils::head(expected$labels$%1$s, 3))} and so on,",
          "not {describe(utils::head(given$labels$%1$s, 3))}."
        ),
        axis
      ))
    }
  }
}

# The step from one cell to the next along the height and the width, with its sign. NA where it is unknown.
cell_steps <- function(frames) {
  centres <- if (isTRUE(frames$grid$rectilinear)) {
    frames$grid[c("y", "x")]
  } else {
    lapply(c("height", "width"), function(axis) as_coordinates(frames$labels[[axis]]))
  }
  vapply(centres, function(at) if (length(at) > 1) stats::median(diff(at)) else NA_real_, 0, USE.NAMES = FALSE)
}

# Whether a network that has learned on one would see other distances and directions on the other.
scale_mismatch <- function(given, expected) {
  if (!is.null(given$grid$crs) && !is.null(expected$grid$crs) && given$grid$crs != expected$grid$crs) {
    c(
      "{.arg {arg}} must have the CRS of {whose}, {.val {expected$grid$crs}}, not {.val {given$grid$crs}}.",
      i = "Use {.fn terra::project} or {.fn stars::st_warp}. A raster without a CRS is taken as it is."
    )
  } else if (any(abs(cell_steps(given) / cell_steps(expected) - 1) > 0.02, na.rm = TRUE)) {
    paste(
      "{.arg {arg}} must have the resolution of {whose}, with steps of {signif(cell_steps(expected), 4)}",
      "along the height and the width, not {signif(cell_steps(given), 4)}."
    )
  }
}

# The same labels in another order, such as latitudes from south to north, would misalign two arrays.
check_label_order <- function(labels, expected, arg, whose, call) {
  shuffled <- unlist(Map(is_shuffled, labels[names(expected)], expected))
  if (any(shuffled)) {
    abort_input(
      "{.arg {arg}} has the labels of {whose} along its {names(expected)[shuffled]}, but in another order.",
      call = call
    )
  }
}

# Unless it `is_tied` to the cells of `expected`, a grid may lie elsewhere and have another size.
check_grid <- function(given, expected, is_tied, arg, whose, call) {
  check_label_order(given$labels, expected$labels %||% list(), arg, whose, call)
  mismatch <- (if (is_tied) place_mismatch(given, expected)) %||% scale_mismatch(given, expected)
  if (!is.null(mismatch)) {
    abort_input(mismatch, call = call)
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
