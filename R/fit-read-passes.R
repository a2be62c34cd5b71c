# Passes over a view, which hold a bounded part of it at a time: some frames of a strip of the grid's rows.

# R copies about this many values at a time out of a view, and more out of a file, since each read opens it.
values_at_once <- 2^16
values_per_read <- 2^19

cells_per_strip <- 2^16

# How many of a view's steps along `dimension` to take at a time.
count_at_once <- function(view, dimension) {
  values <- if (is_lazy(view)) values_per_read else values_at_once
  max(values %/% (prod(view$sizes) / view$sizes[[dimension]]), 1)
}

# R would let the copies of a file's earlier blocks pile up, in proportion to all that is live.
forget_blocks <- function(view) {
  if (is_lazy(view) && prod(view$sizes) > values_per_read) {
    collect_garbage(full = FALSE)
  }
}

# The rows of each strip.
strips_of <- function(view, cells = cells_per_strip) {
  runs_of(view$sizes[["height"]], max(cells %/% view$sizes[["width"]], 1))
}

narrow_to_strip <- function(view, strip) {
  if (!is.null(view)) narrow_view(view, "height", strip[[1]], length(strip))
}

# It stands for the grid where a sample of the values will do.
middle_strip <- function(view) {
  strips <- strips_of(view)
  narrow_to_strip(view, strips[[ceiling(length(strips) / 2)]])
}

fold_strips <- function(view, combine, result = NULL) {
  strips <- strips_of(view)
  for (i in if (length(strips) > 1) cli::cli_progress_along(strips, "Reading") else 1) {
    result <- combine(result, strips[[i]])
  }
  result
}

# An array over the whole grid, (leading, height, width, trailing), of which `measure(strip)` gives each strip's values.
measure_by_strip <- function(view, measure, leading, trailing = NULL, strips = strips_of(view)) {
  map <- NULL
  for (i in if (length(strips) > 1) cli::cli_progress_along(strips, "Reading") else 1) {
    part <- measure(strips[[i]])
    if (i == 1) {
      map <- array(part[[1]], c(prod(leading), view$sizes[["height"]], view$sizes[["width"]] * prod(trailing)))
    }
    map[, strips[[i]], ] <- part
  }
  dim(map) <- c(leading, grid_sizes(view), trailing)
  map
}

# Folds `combine(result, values)` over some consecutive rows, which count from zero, a few at a time.
# `values` has an array for each of `views`.
fold_rows <- function(views, rows, combine, result = NULL) {
  for (run in runs_of(length(rows), count_at_once(views[[1]], "sample"))) {
    forget_blocks(views[[1]])
    parts <- lapply(views, narrow_view, "sample", rows[[run[[1]]]] + 1, length(run))
    result <- combine(result, lapply(parts, view_values))
  }
  result
}

# The same over the distinct frames of those rows, one strip after another. They come as (frame, channel, height,
# width).
fold_frames <- function(view, rows, combine, result = NULL) {
  view <- narrow_view(view, "sample", rows[[1]] + 1, length(rows))
  if (view$strides[["sample"]] == view$strides[["time"]] || length(rows) == 1) {
    view$sizes[1:2] <- c(sum(view$sizes[1:2]) - 1, 1)
    view$strides[["sample"]] <- view$strides[["time"]]
  }
  fold_strips(view, result = result, function(result, strip) {
    all <- seq_len(view$sizes[["sample"]]) - 1
    fold_rows(list(narrow_to_strip(view, strip)), all, result = result, function(result, values) {
      frames <- values[[1]]
      dim(frames) <- c(prod(dim(frames)[1:2]), dim(frames)[3:5])
      combine(result, frames)
    })
  })
}

# Calls `visit(frame, time)` for each frame, as frames_of() gives them.
for_each_frame <- function(view, visit) {
  for (run in runs_of(view$sizes[["time"]], count_at_once(view, "time"))) {
    forget_blocks(view)
    loaded <- load_view(narrow_view(view, "time", run[[1]], length(run)))
    for (i in seq_along(run)) {
      visit(`dim<-`(frame_at(loaded, i), NULL), run[[i]])
    }
  }
}
