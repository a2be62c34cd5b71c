# terra's rasters, in and out.

read_terra <- function(x, arg, call) {
  is_dataset <- inherits(x, "SpatRasterDataset")
  parts <- if (is_dataset) lapply(seq_along(names(x)), function(i) x[[i]]) else list(x)
  first <- parts[[1]]
  for (part in parts) {
    if (!terra::hasValues(part)) {
      abort_input("{.arg {arg}} must have values, but is an empty raster.", call = call)
    }
    if (any(terra::is.factor(part)) && !(arg == "y" && length(parts) == 1 && all(terra::is.factor(part)))) {
      refuse_categories(arg, call)
    }
    if (terra::nlyr(part) != terra::nlyr(first) || !identical(terra::time(part), terra::time(first))) {
      abort_input("The variables of {.arg {arg}} must all have the same times.", call = call)
    }
  }
  view <- if (is_too_large(parts)) {
    terra_view(parts, arg)
  } else {
    values <- as.double(unlist(lapply(parts, terra::values, mat = FALSE)))
    dim(values) <- c(terra::ncol(first), terra::nrow(first), terra::nlyr(first), length(parts))
    new_view(values, raster_layout)
  }
  classes <- NULL
  if (terra::is.factor(first)[[1]]) {
    tables <- terra::levels(first)
    classes <- terra_classes(tables)
    view <- class_numbers(view, tables, classes)
  }
  channels <- if (is_dataset) names(x) else terra::varnames(x)[[1]]
  layer_units <- lapply(parts, function(part) {
    units <- setdiff(terra::units(part), "")
    if (length(units) > 0) units else ""
  })
  crs <- plain_crs(terra::crs(first, proj = TRUE))
  new_frames(
    view,
    raster_layout,
    channels = if (all(nzchar(channels))) channels,
    units = vapply(layer_units, `[[`, "", 1),
    layer_units = layer_units,
    classes = classes,
    is_named_after_file = !is_dataset && channels %in% tools::file_path_sans_ext(basename(terra::sources(x))),
    grid = new_grid(
      terra::xFromCol(first, seq_len(terra::ncol(first))),
      terra::yFromRow(first, seq_len(terra::nrow(first))),
      lonlat = !is.null(crs) && isTRUE(terra::is.lonlat(first)),
      crs = crs
    ),
    times = terra_model_times(first) %||% terra_times(first),
    can_write = TRUE,
    restore = terra_restorer(terra::rast(first, nlyrs = 1), terra::timeInfo(first)$step[[1]], is_dataset)
  )
}

# From each layer's table of levels. Layers may give one class different values.
terra_classes <- function(tables) {
  all <- do.call(rbind, lapply(tables, stats::setNames, c("value", "label")))
  classes <- new_classes(all$label, all$value, names(tables[[1]])[[2]])
  if (anyDuplicated(classes$values)) set_fields(classes, values = as.double(seq_along(classes$values))) else classes
}

class_numbers <- function(view, tables, classes) {
  force(list(tables, classes))
  if (is_lazy(view)) {
    return(change_lazily(view, function(block, times, ...) class_numbers(block, tables[times], classes)))
  }
  numbers <- function(frame, table) as.double(match(table[[2]], classes$labels)[match(frame, table[[1]])])
  view_of_frames(Map(numbers, frames_of(view), tables), view)
}

# terra gives months of a year as fractions of it. Months without a year say nothing of the order.
terra_times <- function(x) {
  times <- terra::time(x)
  step <- terra::timeInfo(x)$step[[1]]
  if (all(is.na(times)) || identical(step, "months")) {
    return(NULL)
  }
  if (identical(step, "yearmonths")) first_of_month(round(12 * times)) else times
}

# terra forces a model's dates into the standard calendar. So they are read again from the netCDF files, unless the
# raster has been given other times. NULL for any other raster.
terra_model_times <- function(x) {
  layers <- terra::sources(x, bands = TRUE)
  if (!all(grepl("[.]nc4?(\"?:.*)?$", layers$source))) {
    return(NULL)
  }
  by_file <- lapply(unique(layers$source), function(source) {
    lines <- trimws(terra::describe(source))
    entry <- function(key) sub("^[^=]*=", "", grep(key, lines, value = TRUE)[1])
    name <- sub("#.*", "", grep("^\\w+#calendar=", lines, value = TRUE)[1])
    calendar <- tolower(entry(paste0("^", name, "#calendar=")))
    own <- layers$source == source
    bands <- layers$bands[own]
    if (
      calendar %in% names(model_calendars) && identical(terra::time(terra::rast(source))[bands], terra::time(x)[own])
    ) {
      offsets <- as.double(sub("^[^=]*=", "", grep(paste0("^NETCDF_DIM_", name, "="), lines, value = TRUE)))
      list(layers = which(own), times = cf_times(entry(paste0("^", name, "#units=")), calendar, offsets[bands]))
    }
  })
  if (all(lengths(by_file) > 0)) {
    part <- function(name) unlist(lapply(by_file, `[[`, name))
    new_model_times(part("times")[order(part("layers"))], calendar_of(by_file[[1]]$times))
  }
}

# terra has one axis besides time, which it calls depth. From version 1.8-42, writeCDF() writes it by its name.
with_quantile_axis <- function(x, levels) {
  if (utils::packageVersion("terra") >= "1.8.42") {
    terra::depth(x) <- levels
    x <- getExportedValue("terra", "depthName<-")(x, "quantile")
  }
  x
}

# From (width, height, time, level, channel), or its sizes alone for a raster without values.
terra_restorer <- function(template, time_step, is_dataset) {
  force(list(template, time_step, is_dataset))
  function(values, times, levels, variables) {
    sizes <- dim(values) %||% values
    labels <- if (is_dated(times)) format(times) else variables$label %||% paste0("lead_", seq_len(sizes[[3]]))
    if (is_model_times(times)) {
      times <- label_times(labels) # none, if the standard calendar lacks one of them
    }
    if (length(levels) > 1) {
      labels <- paste0(rep(paste0("q", levels), each = sizes[[3]]), "_", labels)
    }
    parts <- lapply(seq_len(sizes[[5]]), function(channel) {
      part <- terra::rast(template, nlyrs = length(labels))
      if (is.array(values)) {
        terra::values(part) <- cell_values(take_along(values, 5, channel), variables$classes)
      }
      part <- with_classes(part, variables$classes)
      names(part) <- labels
      if (!is.null(times)) {
        step <- if (time_step %in% c("years", "yearmonths")) time_step else ""
        terra::time(part, tstep = step) <- rep(times, sizes[[4]])
      }
      if (length(levels) > 1) {
        part <- with_quantile_axis(part, rep(levels, each = sizes[[3]]))
      }
      terra::varnames(part) <- variables$names[[channel]] %||% ""
      terra::units(part) <- variables$units[[channel]] %||% ""
      part
    })
    if (length(parts) == 1 && !is_dataset) parts[[1]] else terra::sds(stats::setNames(parts, variables$names))
  }
}

# With `classes`, the values are their numbers.
cell_values <- function(values, classes) {
  if (is.null(classes)) c(values) else classes$values[c(values)]
}

with_classes <- function(x, classes) {
  if (!is.null(classes)) {
    table <- stats::setNames(data.frame(classes$values, classes$labels), c("value", classes$name))
    levels(x) <- rep(list(table), terra::nlyr(x))
  }
  x
}
