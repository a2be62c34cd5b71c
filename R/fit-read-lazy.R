# Lazy views: those of a series that stays in its files. In place of `data` they have `read(times, rows, columns)`,
# which gives a view in memory of those rising times, and of those consecutive rows and columns. Their strides are those
# that the whole would have in memory, so they are narrowed and cut into windows as any view is.

# Files with more values than this are not read whole.
most_values_in_memory <- 2^23

is_lazy <- function(view) {
  !is.null(view[["read"]])
}

# `sizes` are those of a series.
lazy_view <- function(sizes, read) {
  strides <- stats::setNames(cumprod(c(1, sizes[raster_layout[1:3]])), raster_layout)
  list(read = read, sizes = sizes, strides = c(sample = 0, strides)[all_dimensions], offset = 0, whole = sizes)
}

# Some times, rows and columns of a series, in memory. They count from the view's own first.
read_block <- function(view, times, rows, columns) {
  if (!is_lazy(view)) {
    part <- narrow_view(narrow_view(view, "height", rows[[1]], length(rows)), "width", columns[[1]], length(columns))
    if (all(diff(times) == 1)) {
      return(narrow_view(part, "time", times[[1]], length(times)))
    }
    return(view_of_frames(lapply(times, frame_at, view = part), part))
  }
  skipped <- view$offset %/% view$strides[-1] %% view$whole[-1]
  block <- view$read(skipped[["time"]] + times, skipped[["height"]] + rows, skipped[["width"]] + columns)
  narrow_view(block, "channel", skipped[["channel"]] + 1, view$sizes[["channel"]])
}

# The same view in memory, or some of its samples, which count from zero. Each frame is read once.
load_view <- function(view, rows = seq_len(view$sizes[["sample"]]) - 1) {
  if (!is_lazy(view)) {
    return(view)
  }
  steps <- view$sizes[["time"]]
  apart <- view$strides[["sample"]] / view$strides[["time"]]
  times <- outer(seq_len(steps), apart * rows, "+")
  needed <- sort(unique(c(times)))
  block <- read_block(view, needed, seq_len(view$sizes[["height"]]), seq_len(view$sizes[["width"]]))
  if (any(diff(rows) != 1)) {
    block <- view_of_frames(frames_of(block)[match(times, needed)], block)
    apart <- steps
  }
  block$sizes[1:2] <- c(length(rows), steps)
  block$strides[["sample"]] <- apart * block$strides[["time"]]
  with_values(view, block)
}

# A lazy view of what `change(block, times, rows, columns)` makes of each block of a series.
change_lazily <- function(view, change, channels = view$sizes[["channel"]]) {
  force(change)
  lazy_view(replace(view$sizes, "channel", channels), function(times, rows, columns) {
    change(read_block(view, times, rows, columns), times, rows, columns)
  })
}

as_lazy <- function(view) {
  if (is_lazy(view)) view else change_lazily(view, function(block, ...) block)
}

# As spread_view().
spread_lazily <- function(view, at, steps) {
  force(at)
  lazy_view(replace(view$sizes, "time", steps), function(times, rows, columns) {
    own <- match(times, at)
    if (all(is.na(own))) {
      sizes <- c(1, length(times), view$sizes[["channel"]], length(rows), length(columns))
      return(repeat_view(new_view(NA_real_, "time"), stats::setNames(sizes, all_dimensions)))
    }
    spread_view(read_block(view, own[!is.na(own)], rows, columns), which(!is.na(own)), length(times))
  })
}

is_too_large <- function(parts) {
  sum(vapply(parts, terra::size, 0)) > most_values_in_memory && !any(unlist(lapply(parts, terra::inMemory)))
}

# A lazy view of SpatRasters, one for each channel. It can be sent to another process, which opens the same files.
terra_view <- function(parts, arg) {
  force(arg)
  first <- parts[[1]]
  sizes <- as.double(c(1, terra::nlyr(first), length(parts), terra::nrow(first), terra::ncol(first)))
  files <- rlang::env(emptyenv(), open = parts, process = process_id())
  files$packed <- lapply(parts, pack_raster)
  rm(parts, first)
  lazy_view(stats::setNames(sizes, all_dimensions), function(times, rows, columns) {
    values <- reading(arg, "terra", NULL, {
      if (files$process != process_id()) {
        files$open <- lapply(files$packed, unpack_raster)
        files$process <- process_id()
      }
      lapply(files$open, read_layers, times, rows, columns)
    })
    values <- if (length(values) == 1) values[[1]] else unlist(values)
    if (largest_magnitude(values) > largest_float) {
      abort_input("{.arg {arg}} must be finite in float32, but is not. Use NA for missing values.", call = NULL)
    }
    new_view(values, raster_layout, c(length(columns), length(rows), length(times), sizes[[3]]))
  })
}

# Closing the file again empties GDAL's cache of it.
read_layers <- function(x, layers, rows, columns) {
  x <- x[[layers]]
  terra::readStart(x)
  withr::defer(terra::readStop(x))
  as.double(terra::readValues(x, rows[[1]], length(rows), columns[[1]], length(columns)))
}

# terra's own packing would write a copy of some layers of a file, and loses a window, a scale and a flag for NA.
pack_raster <- function(x) {
  layers <- terra::sources(x, bands = TRUE)
  by_source <- split(layers, layers$sid)
  list(
    sources = vapply(by_source, function(own) own$source[[1]], ""),
    bands = lapply(by_source, `[[`, "bands"),
    missing = terra::NAflag(x),
    scale = terra::scoff(x),
    window = if (any(terra::window(x))) as.vector(terra::ext(x)),
    sizes = dim(x)
  )
}

unpack_raster <- function(packed) {
  parts <- Map(packed$sources, packed$bands, packed$missing, f = function(source, bands, missing) {
    part <- terra::rast(source)[[bands]]
    if (!is.na(missing)) {
      terra::NAflag(part) <- missing
    }
    part
  })
  x <- do.call(c, unname(parts))
  if (any(terra::scoff(x) != packed$scale)) {
    terra::scoff(x) <- packed$scale
  }
  if (!is.null(packed$window)) {
    terra::window(x) <- terra::ext(packed$window)
  }
  stopifnot(`The file has another size than it had.` = dim(x) == packed$sizes)
  x
}
