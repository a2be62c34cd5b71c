# Writes a forecast to a raster file as it is made.

check_path <- function(path, arg, call) {
  if (!rlang::is_string(path) || is.na(path) || !nzchar(path) || dir.exists(path) || !dir.exists(dirname(path))) {
    abort_input("{.arg {arg}} must be the path of a file, in a folder that exists, not {describe(path)}.", call = call)
  }
}

check_destination <- function(filename, overwrite, wopt, x, fit, call = caller_env()) {
  check_path(filename, "filename", call)
  if (!isTRUE(x$can_write) || fit$model$pooled) {
    abort_input("{.arg filename} needs a terra raster as {.arg x}, and a forecast that has a grid.", call = call)
  }
  if (!rlang::is_bare_list(wopt) || !all(nzchar(rlang::names2(wopt)))) {
    abort_input("{.arg wopt} must be a named list, not {describe(wopt)}.", call = call)
  }
  if (!check_flag(overwrite, call = call) && file.exists(filename)) {
    abort_input("{.file {filename}} exists. Give {.code overwrite = TRUE} to replace it.", call = call)
  }
}

# One raster with the layers of each variable in turn.
as_layers <- function(x) {
  if (inherits(x, "SpatRaster")) {
    return(x)
  }
  parts <- lapply(seq_along(names(x)), function(i) x[[i]])
  layers <- terra::rast(parts[[1]], nlyrs = sum(terra::nlyr(x)))
  names(layers) <- paste(rep(names(x), terra::nlyr(x)), unlist(lapply(parts, names)), sep = "_")
  if (!anyNA(terra::time(parts[[1]]))) {
    terra::time(layers) <- do.call(c, lapply(parts, terra::time))
  }
  terra::units(layers) <- unlist(lapply(parts, terra::units))
  layers
}

# `empty` is the forecast without its values, and `select(values)` gives those of a tile. It is written in a folder of
# its own beside `filename`, so that the files that a format adds have their final names.
write_forecasts <- function(plan, select, empty, classes, filename, wopt, call = caller_env()) {
  folder <- withr::local_tempdir(".torchmem-", dirname(filename))
  out <- as_layers(empty)
  writing <- function(code) {
    rlang::try_fetch(code, error = function(error) {
      abort_torchmem(
        "file",
        "terra could not write {.file {filename}}.",
        parent = error,
        call = call,
        .envir = environment()
      )
    })
  }
  wopt$progress <- 0
  writing(terra::writeStart(out, file.path(folder, basename(filename)), wopt = wopt))
  is_open <- TRUE
  withr::defer(if (is_open) try(terra::writeStop(out), silent = TRUE))

  width <- terra::ncol(out)
  rows <- NULL
  for_each_forecast(plan, function(values, task) {
    at <- lapply(task$tile, `[[`, "at")
    rows <<- rows %||% array(NA_real_, c(width, length(at$height), terra::nlyr(out)))
    rows[at$width, , ] <<- aperm(select(values), c(6, 5, 2:4, 1))
    if (max(at$width) == width) {
      writing(terra::writeValues(out, cell_values(rows, classes), at$height[[1]], length(at$height)))
      rows <<- NULL
    }
  })
  is_open <- FALSE
  writing(terra::writeStop(out))

  # Those of an earlier file would describe this one.
  unlink(paste0(filename, c(".aux.xml", ".aux.json", ".ovr", ".vat.dbf")), expand = FALSE)
  written <- list.files(folder, all.files = TRUE, no.. = TRUE)
  for (name in written[order(written == basename(filename))]) {
    writing(stopifnot(file.rename(file.path(folder, name), file.path(dirname(filename), name))))
  }
  terra::rast(filename)
}
