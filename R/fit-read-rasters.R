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
  frames <- rlang::try_fetch(
    if (package == "stars") read_stars(x, arg, call) else read_terra(x, arg, call),
    error = function(error) {
      if (inherits(error, "torchmem_error")) {
        return(rlang::zap())
      }
      abort_input("{package} could not read {.arg {arg}}.", parent = error, call = call)
    }
  )
  check_array(frames$view$data, arg, call)
  frames
}

refuse_categories <- function(arg, call) {
  abort_input("{.arg {arg}} must hold numbers, not categories or text.", call = call)
}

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
  values <- as.double(unlist(lapply(parts, terra::values, mat = FALSE)))
  dim(values) <- c(terra::ncol(first), terra::nrow(first), terra::nlyr(first), length(parts))
  classes <- NULL
  if (terra::is.factor(first)[[1]]) {
    tables <- terra::levels(first)
    all <- do.call(rbind, lapply(tables, stats::setNames, c("value", "label")))
    classes <- new_classes(all$label, all$value, names(tables[[1]])[[2]])
    # Layers may give one class different values.
    for (layer in seq_along(tables)) {
      numbers <- match(tables[[layer]][[2]], classes$labels)
      values[,, layer, ] <- numbers[match(values[,, layer, ], tables[[layer]][[1]])]
    }
    classes$values <- if (anyDuplicated(classes$values)) as.double(seq_along(classes$values)) else classes$values
  }
  channels <- if (is_dataset) names(x) else terra::varnames(x)[[1]]
  layer_units <- lapply(parts, function(part) {
    units <- setdiff(terra::units(part), "")
    if (length(units) > 0) units else ""
  })
  crs <- plain_crs(terra::crs(first, proj = TRUE))
  new_frames(
    values,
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
    restore = terra_restorer(terra::rast(first, nlyrs = 1), terra::timeInfo(first)$step[[1]], is_dataset)
  )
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

# With `classes`, the values are their numbers.
terra_layers <- function(template, values, labels, classes) {
  layers <- terra::rast(
    template,
    nlyrs = length(labels),
    vals = if (is.null(classes)) values else classes$values[values]
  )
  if (!is.null(classes)) {
    table <- stats::setNames(data.frame(classes$values, classes$labels), c("value", classes$name))
    levels(layers) <- rep(list(table), length(labels))
  }
  names(layers) <- labels
  layers
}

terra_restorer <- function(template, time_step, is_dataset) {
  force(list(template, time_step, is_dataset))
  function(values, times, levels, variables) {
    channels <- variables$names
    sizes <- dim(values)
    labels <- if (is_dated(times)) format(times) else variables$label %||% paste0("lead_", seq_len(sizes[[3]]))
    if (is_model_times(times)) {
      times <- label_times(labels) # none, if the standard calendar lacks one of them
    }
    if (length(levels) > 1) {
      labels <- paste0(rep(paste0("q", levels), each = sizes[[3]]), "_", labels)
    }
    parts <- lapply(seq_len(sizes[[5]]), function(channel) {
      part <- terra_layers(template, c(take_along(values, 5, channel)), labels, variables$classes)
      if (!is.null(times)) {
        terra::time(part, tstep = if (time_step %in% c("years", "yearmonths")) time_step else "") <- rep(
          times,
          sizes[[4]]
        )
      }
      if (length(levels) > 1) {
        part <- with_quantile_axis(part, rep(levels, each = sizes[[3]]))
      }
      terra::varnames(part) <- channels[[channel]] %||% ""
      terra::units(part) <- variables$units[[channel]] %||% ""
      part
    })
    if (length(parts) == 1 && !is_dataset) parts[[1]] else terra::sds(stats::setNames(parts, channels))
  }
}

# stars holds a model's times in an object of the package CFtime or, before its version 0.6-8, of PCICt. Without those
# it leaves a file's times in units such as "days since 1950-01-01".
stars_values <- function(x, name, ...) {
  own <- (if (inherits(x, "dimensions")) x else stars::st_dimensions(x))[[name]]$values
  if (inherits(own, "CFTime")) {
    return(cf_times(CFtime::definition(own), CFtime::calendar(own), CFtime::offsets(own)))
  }
  values <- stars::st_get_dimension_values(x, name, ...)
  if (inherits(values, "PCICt")) {
    calendar <- model_calendars[attr(values, "cal")]
    return(
      if (is.na(calendar)) .POSIXct(c(unclass(values)), "UTC") else new_model_times(unclass(values), calendar[[1]])
    )
  }
  if (isTRUE(grepl(" since ", array_units(values)))) as.POSIXct(values, tz = "UTC") else values
}

# The names of the dimensions that are the width, the height, the time and the channels. The last two
# may be NA.
stars_roles <- function(x, arg, call) {
  dimensions <- stars::st_dimensions(x)
  grid <- attr(dimensions, "raster")$dimensions
  if (length(grid) != 2 || anyNA(grid)) {
    grid <- names(dimensions)[match(c("width", "height"), standard_names(names(dimensions)))]
  }
  rest <- setdiff(names(dimensions), grid)
  is_time <- vapply(rest, function(name) is_dated(stars_values(x, name)), TRUE)
  is_time <- is_time | standard_names(rest) == "time"
  if (anyNA(grid) || length(rest) + (length(x) > 1) > 2 || (length(rest) == 2 && sum(is_time) != 1)) {
    abort_input(
      c(
        "{.arg {arg}} must be a grid over time, with its variables as attributes or along one more dimension.",
        x = "It has {length(x)} attribute{?s}, and the dimensions {shape_text(names(dimensions))}."
      ),
      call = call
    )
  }
  stats::setNames(c(grid, rest[order(!is_time)])[1:4], raster_layout)
}

# A proxy holds no values, and reading them may lose the dates that it has.
load_stars <- function(x, arg, call) {
  promised <- stars::st_dimensions(x)
  loaded <- stars::st_as_stars(x)
  dimensions <- stars::st_dimensions(loaded)
  for (name in intersect(names(promised), names(dimensions))) {
    was_dated <- is_dated(stars_values(promised, name))
    if (was_dated && dim(promised)[[name]] == dim(dimensions)[[name]]) {
      attr(loaded, "dimensions")[[name]] <- promised[[name]]
    }
  }
  for (part in loaded) {
    if (!identical(as.double(dim(part)), as.double(dim(dimensions)))) {
      abort_input(
        c(
          "The dimensions of {.arg {arg}} say {shape_text(dim(dimensions))}, but its array is {shape_text(dim(part))}.",
          i = "Read the file in another way, such as with {.fn stars::read_ncdf} or {.fn terra::rast}."
        ),
        call = call
      )
    }
  }
  loaded
}

read_stars <- function(x, arg, call) {
  x <- load_stars(x, arg, call)
  roles <- stars_roles(x, arg, call)
  along <- function(role, ...) {
    if (!is.na(roles[[role]])) stars_values(x, roles[[role]], ...)
  }
  classes <- if (arg == "y" && length(x) == 1 && is.factor(x[[1]])) new_classes(levels(x[[1]]), name = names(x))
  if (is.null(classes) && !all(vapply(x, function(part) is.numeric(part) || is.logical(part), TRUE))) {
    refuse_categories(arg, call)
  }
  order <- match(stats::na.omit(roles), names(dim(x)))
  values <- unlist(lapply(x, function(part) aperm(array(as.double(part), dim(x)), order)), use.names = FALSE)
  sizes <- unname(c(dim(x)[order], 1)[1:3])
  dim(values) <- c(sizes, length(values) / prod(sizes))

  centres <- lapply(c(x = "width", y = "height"), function(role) along(role, center = TRUE))
  rows <- seq_len(sizes[[2]])
  is_rotated <- any(attr(stars::st_dimensions(x), "raster")$affine != 0)
  is_curvilinear <- is.matrix(centres$y)
  if (is_curvilinear) {
    # A curvilinear grid is known by its first row and column.
    centres <- list(x = centres$x[, 1], y = centres$y[1, ])
  }
  centres <- lapply(centres, as.double)
  if (!identical(unname(lengths(centres)), as.integer(sizes[1:2])) || anyNA(unlist(centres))) {
    abort_input(
      "The coordinates of {.arg {arg}} must match its {sizes[[1]]} x {sizes[[2]]} cells, but do not.",
      call = call
    )
  }
  if (centres$y[[1]] < centres$y[[sizes[[2]]]]) {
    rows <- rev(rows)
    values <- values[, rows, , , drop = FALSE]
  }
  times <- along("time", center = FALSE)
  has_times <- is_dated(times) || (is.numeric(times) && standard_names(roles[["time"]]) == "time")
  new_frames(
    values,
    raster_layout,
    channels = if (dim(values)[[4]] == length(x)) names(x) else as.character(along("channel")),
    units = vapply(x, function(part) array_units(part) %||% "", "", USE.NAMES = FALSE),
    classes = classes,
    is_named_after_file = grepl("[.][[:alnum:]]{2,5}$", names(x)[[1]]),
    grid = new_grid(
      centres$x,
      centres$y[rows],
      lonlat = isTRUE(sf::st_is_longlat(x)),
      crs = plain_crs(sf::st_crs(x)$proj4string),
      rectilinear = !is_curvilinear && !is_rotated
    ),
    times = if (is_dated(times)) {
      times
    } else if (has_times) {
      as.double(times)
    },
    restore = stars_restorer(stars::st_dimensions(x), roles, rows, names(x), stars_units(x))
  )
}

# The units of those attributes that have some, named by their text.
stars_units <- function(x) {
  parts <- Filter(function(part) inherits(part, "units"), unclass(x))
  stats::setNames(lapply(parts, units), vapply(parts, array_units, ""))
}

# Units that are not among the `known` ones have come from another raster, and may be any text.
with_units <- function(values, text, known) {
  if (text %in% names(known)) {
    structure(values, units = known[[text]], class = "units")
  } else if (nzchar(text)) {
    tryCatch(units::set_units(values, text, mode = "standard"), error = function(error) values)
  } else {
    values
  }
}

stars_restorer <- function(dimensions, roles, rows, attributes, known_units) {
  force(list(dimensions, roles, rows, attributes, known_units))
  function(values, times, levels, variables) {
    channels <- variables$names
    units <- variables$units %||% ""
    values <- values[, rows, , , , drop = FALSE]
    sizes <- dim(values)
    axis <- function(at) stars::st_dimensions(at = at, .raster = c(NA, NA), point = TRUE)[[1]]
    time <- if (is.na(roles[["time"]])) "lead" else roles[["time"]]
    dimensions[[time]] <- axis(if (is_model_times(times)) format(times) else times %||% seq_len(sizes[[3]]))
    if (is_model_times(times) && utils::packageVersion("stars") >= "0.6.8") {
      dimensions[[time]][c("values", "refsys")] <- list(as_cf_time(times), "CFtime")
    }
    if (length(levels) > 1) {
      dimensions[["quantile"]] <- axis(levels)
    }
    own <- c(roles[1:2], time, "quantile", roles[["channel"]])
    if (is.na(roles[["channel"]])) {
      parts <- lapply(seq_len(sizes[[5]]), function(channel) take_along(values, 5, channel))
      names(parts) <- channels %||% paste0("channel_", seq_along(parts))
    } else {
      parts <- stats::setNames(list(values), attributes)
      units <- if (all(units == units[[1]])) units[[1]] else ""
      if (!identical(channels, as.character(stars::st_get_dimension_values(dimensions, roles[["channel"]])))) {
        dimensions[[roles[["channel"]]]] <- axis(channels %||% seq_len(sizes[[5]]))
      }
    }
    present <- own %in% names(dimensions)
    parts <- Map(
      function(part, unit) {
        part <- aperm(array(part, dim(part)[present]), match(names(dimensions), own[present]))
        if (is.null(variables$classes)) with_units(part, unit, known_units) else as_classes(part, variables$classes)
      },
      parts,
      units
    )
    stars::st_as_stars(parts, dimensions = dimensions)
  }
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
