# terra's and stars' rasters, in and out. Their frames have a function `restore(values, times, levels,
# variables)`, which makes a raster of the same kind from (width, height, time, level, channel). They also have a
# `grid`, and perhaps `times` and `units`. terra's have `layer_units`, all that are found in each channel's layers.

is_raster <- function(x) {
  inherits(x, c("SpatRaster", "SpatRasterDataset", "stars"))
}

raster_layout <- c("width", "height", "time", "channel")

read_raster <- function(x, arg, call) {
  package <- if (inherits(x, "stars")) "stars" else "terra"
  if (!requireNamespace(package, quietly = TRUE)) {
    abort_build("Reading {.arg {arg}} needs the {package} package, which is not installed.", call = call)
  }
  frames <- reading(arg, package, call, if (package == "stars") read_stars(x, arg, call) else read_terra(x, arg, call))
  if (!is_lazy(frames$view)) {
    check_array(frames$view$data, arg, call)
  }
  frames
}

# Evaluates `code`, and says of any error of the package's which argument it was reading.
reading <- function(arg, package, call, code) {
  rlang::try_fetch(code, error = function(error) {
    if (inherits(error, "torchmem_error")) {
      return(rlang::zap())
    }
    abort_input("{package} could not read {.arg {arg}}.", parent = error, call = call)
  })
}

refuse_categories <- function(arg, call) {
  abort_input("{.arg {arg}} must hold numbers, not categories or text.", call = call)
}

# From (sample, time, level, channel, height, width) to an object like the one that `frames` came from. `variables` may
# add the `classes` whose numbers the values are, and a `label` for a map that has no time.
restore_frames <- function(values, frames, times, levels, variables, is_index = FALSE) {
  if (is_index || is.null(frames$restore)) {
    values <- (if (is_index) restore_index else restore_array)(values, frames, times, levels, variables)
    return(if (is.null(variables$classes)) values else as_classes(values, variables$classes))
  }
  dim(values) <- dim(values)[-1]
  frames$restore(aperm(values, c(5, 4, 1, 2, 3)), times, levels, variables)
}
