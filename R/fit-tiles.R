# Tiles: parts of a grid, with a halo of cells around them that the network reads and that are then thrown away.
#
# A tile has an axis for its `height` and its `width`, each with
#
#   cells   the rows or columns of the grid that are read. They may wrap around, and NA stands for padding
#   kept    the positions among those that have their whole halo
#   at      where the kept ones lie in the grid
#   own     which of the kept ones belong to no other tile
#   wraps   whether the network wraps around

# How many cells away an input can still change a forecast, along the height and the width. It passes through each layer
# once, and moves within the one that reaches furthest at each later step. What is fed back passes through all again.
network_reach <- function(fit, window, horizon) {
  architecture <- fit$architecture
  radii <- matrix(unlist(Map(`*`, lapply(architecture$kernel_sizes, `%/%`, 2), architecture$dilations)), 2)
  later <- if (fit$model$feedback) rowSums(radii) else apply(radii, 1, max)
  fit$model$patch * (rowSums(radii) + (window - 1) * apply(radii, 1, max) + (horizon - 1) * later)
}

# The axis of a tile that owns the cells from `first` to `last`, and keeps `overlap` more on each side. Patches begin at
# `origin`, which may lie before the grid.
tile_axis <- function(size, first, last, halo, patch, is_circular, overlap = 0, origin = 1) {
  at <- max(first - overlap, 1):min(last + overlap, size)
  from <- origin + (at[[1]] - origin) %/% patch * patch - halo
  to <- origin + ceiling((max(at) - origin + 1) / patch) * patch - 1 + halo
  is_whole <- is_circular && to - from + 1 >= size
  cells <- if (is_whole) {
    seq_len(size)
  } else if (is_circular) {
    from:to
  } else {
    max(from, origin):min(to, size)
  }
  list(
    cells = if (is_circular) (cells - 1) %% size + 1 else replace(cells, cells < 1, NA),
    kept = match(at, cells),
    at = at,
    own = at >= first & at <= last,
    wraps = is_whole
  )
}

# `first` and `last` are (height, width).
new_tile <- function(fit, grid, first, last, halo, overlap = 0) {
  origin <- 1 - (fit$patch_shift %||% 0)
  axes <- Map(tile_axis, grid, first, last, halo, fit$model$patch, fit$architecture$circular, overlap, origin)
  axes <- stats::setNames(axes, c("height", "width"))
  # On a lone cell the network could not tell a field from an input that has no grid, so padding fills its patch.
  if (length(axes$height$cells) == 1 && length(axes$width$cells) == 1) {
    axes$width$cells <- c(axes$width$cells, rep(NA, fit$model$patch - 1))
  }
  axes
}

whole_tile <- function(fit, grid) {
  new_tile(fit, grid, c(1, 1), grid, halo = c(0, 0))
}

# Tiles that cover the grid row by row, each of about `cells` with its halo. A halo that is large beside that makes them
# larger.
cover_grid <- function(fit, grid, halo, cells, overlap) {
  patch <- fit$model$patch
  extra <- 2 * (halo + overlap)
  owned <- function(axis, room) {
    count <- ceiling(max(room - extra[[axis]], extra[[axis]] / 2, 1) / patch) * patch
    if (count + extra[[axis]] >= grid[[axis]]) grid[[axis]] else count
  }
  width <- owned(2, max(sqrt(cells), cells / grid[[1]]))
  height <- owned(1, cells / min(width + extra[[2]], grid[[2]]))
  firsts <- expand.grid(width = seq(1, grid[[2]], by = width), height = seq(1, grid[[1]], by = height))
  Map(firsts$height, firsts$width, f = function(...) {
    new_tile(fit, grid, c(...), pmin(c(...) + c(height, width) - 1, grid), halo, overlap)
  })
}

# The runs of consecutive cells of an axis, each as the positions that it takes.
cell_runs <- function(cells) {
  known <- which(!is.na(cells))
  split(known, cumsum(c(1, diff(cells[known]) != 1)))
}

# Some samples of a view or a source, in memory, on the cells that a tile reads. One that has no grid stays whole.
crop_view <- function(view, rows, tile) {
  if (isTRUE(view$has_no_grid)) {
    return(take_samples(view, rows))
  }
  cells <- lapply(tile, `[[`, "cells")
  runs <- lapply(cells, cell_runs)
  part <- function(down, across) {
    narrowed <- narrow_view(view, "height", cells$height[[down[[1]]]], length(down))
    take_samples(narrow_view(narrowed, "width", cells$width[[across[[1]]]], length(across)), rows)
  }
  if (all(lengths(runs) == 1) && !anyNA(unlist(cells))) {
    return(part(runs$height[[1]], runs$width[[1]]))
  }
  values <- array(NA_real_, unname(c(length(rows), view$sizes[2:3], lengths(cells))))
  for (down in runs$height) {
    for (across in runs$width) {
      values[, , , down, across] <- view_values(part(down, across))
    }
  }
  with_values(view, new_view(values, all_dimensions))
}

# The inputs of some samples, on a tile.
crop_inputs <- function(samples, rows, tile) {
  list(x = crop_view(samples$x, rows, tile), known = lapply(samples$known, crop_view, rows, tile))
}

# The fit whose network runs on a tile.
crop_network <- function(fit, tile) {
  cells <- lapply(tile, function(axis) replace(axis$cells, is.na(axis$cells), 1))
  fit$architecture$circular <- c(tile$height$wraps, tile$width$wraps)
  if (!is.null(fit$data$never_seen)) {
    fit$data$never_seen <- fit$data$never_seen[, cells$height, cells$width, drop = FALSE]
  }
  if (any(dim(fit$data$baseline$damping)[3:4] > 1)) {
    fit$data$baseline$damping <- fit$data$baseline$damping[, , cells$height, cells$width, drop = FALSE]
  }
  fit
}

# Where `own` begins among the coordinates or labels `all`, as a run of them, or NA.
run_start <- function(own, all) {
  numbers <- lapply(list(own, all), function(at) if (is.character(at)) as_coordinates(at) else at)
  first <- if (all(lengths(numbers) > 0)) which.min(abs(numbers[[2]] - numbers[[1]][[1]])) else match(own[1], all)
  if (length(first) == 0 || is.na(first) || first + length(own) - 1 > length(all)) {
    return(NA)
  }
  run <- first + seq_along(own) - 1
  spacing <- if (all(lengths(numbers) > 0)) diff(range(numbers[[2]])) / length(all)
  is_same <- if (is.null(spacing)) own == all[run] else abs(numbers[[1]] - numbers[[2]][run]) <= 0.01 * spacing
  if (all(is_same)) first else NA
}

# The fit for frames that lie on a part of its own grid, and else the fit as it is. Its patches stay where they were, by
# `patch_shift`.
fit_for_part <- function(fit, x) {
  data <- fit$data
  is_tied <- length(fit_maps(fit)) > 0 || any(fit$architecture$circular)
  sizes <- grid_sizes(x$view)
  if (!is_tied || fit$model$pooled || is.null(data$sizes) || all(sizes == fit_grid(fit))) {
    return(fit)
  }
  axes_of <- function(frames) if (isTRUE(frames$grid$rectilinear)) frames$grid[c("y", "x")] else frames$labels
  first <- unlist(Map(run_start, axes_of(x) %||% list(), axes_of(data) %||% list()), use.names = FALSE)
  if (length(first) != 2 || anyNA(first)) {
    return(fit)
  }
  cells <- Map(function(first, size) first + seq_len(size) - 1, first, sizes)
  crop <- function(map, axes = 2:3) {
    if (all(dim(map)[axes] == fit_grid(fit)) && !is.null(map)) take_along(map, axes, cells) else map
  }
  data <- set_fields(
    data,
    never_seen = crop(data$never_seen),
    static = crop(data$static),
    grid = x$grid,
    labels = x$labels
  )
  if (!is.null(data$season$x)) {
    data$season[c("x", "y")] <- lapply(data$season[c("x", "y")], crop)
  }
  if (!is.null(data$baseline$damping)) {
    data$baseline$damping <- crop(data$baseline$damping, 3:4)
  }
  fit$architecture$circular <- fit$architecture$circular & sizes == fit_grid(fit)
  data$sizes[c("height", "width")] <- sizes
  set_fields(fit, data = data, patch_shift = (first - 1) %% fit$model$patch)
}
