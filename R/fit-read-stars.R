# stars objects, in and out.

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

# The files of a large proxy as SpatRasters, one for each attribute, or NULL if they do not hold just what the proxy
# shows. They are read through terra, since a part of a part of a proxy comes from the wrong cells.
proxy_rasters <- function(x, roles, centres) {
  is_plain <- length(attr(x, "call_list")) == 0 && all(is.na(attr(x, "NA_value"))) && is.na(roles[["channel"]])
  if (!is_plain || is.na(roles[["time"]]) || !requireNamespace("terra", quietly = TRUE)) {
    return(NULL)
  }
  parts <- Map(unclass(x), names(x), f = function(files, name) {
    if (inherits(x, "nc_proxy")) terra::rast(files, name) else terra::rast(unname(files))
  })
  is_alike <- function(part) {
    terra::nlyr(part) == dim(x)[[roles[["time"]]]] &&
      !any(terra::is.factor(part)) &&
      are_same_centres(terra::xFromCol(part, seq_len(terra::ncol(part))), centres$x) &&
      are_same_centres(terra::yFromRow(part, seq_len(terra::nrow(part))), sort(centres$y, decreasing = TRUE))
  }
  if (all(vapply(parts, is_alike, TRUE))) unname(parts)
}

# The same for any stars object, with a message for a large proxy that must be read whole.
rasters_to_stream <- function(x, arg, call) {
  if (!inherits(x, "stars_proxy") || length(x) * prod(dim(x)) <= most_values_in_memory) {
    return(NULL)
  }
  roles <- stars_roles(x, arg, call)
  centres <- lapply(c(x = "width", y = "height"), function(role) {
    as.double(stars_values(x, roles[[role]], center = TRUE))
  })
  parts <- proxy_rasters(x, roles, centres)
  if (is.null(parts)) {
    cli::cli_inform(
      c(
        "{.arg {arg}} is read into memory whole.",
        i = "A proxy is read in blocks if terra is installed, and it has not been cropped, subset or computed on."
      ),
      class = "torchmem_message_proxy"
    )
  }
  parts
}

# The view of an object in memory, with its `rows` in that order.
stars_view <- function(x, roles, rows) {
  order <- match(stats::na.omit(roles), names(dim(x)))
  values <- unlist(lapply(x, function(part) aperm(array(as.double(part), dim(x)), order)), use.names = FALSE)
  sizes <- unname(c(dim(x)[order], 1)[1:3])
  dim(values) <- c(sizes, length(values) / prod(sizes))
  new_view(if (is.unsorted(rows)) values[, rows, , , drop = FALSE] else values, raster_layout)
}

read_stars <- function(x, arg, call) {
  streamed <- rasters_to_stream(x, arg, call)
  if (is.null(streamed)) {
    x <- load_stars(x, arg, call)
  }
  roles <- stars_roles(x, arg, call)
  along <- function(role, ...) {
    if (!is.na(roles[[role]])) stars_values(x, roles[[role]], ...)
  }
  parts <- if (is.null(streamed)) unclass(x)
  classes <- if (arg == "y" && length(parts) == 1 && is.factor(x[[1]])) new_classes(levels(x[[1]]), name = names(x))
  if (is.null(classes) && !all(vapply(parts, function(part) is.numeric(part) || is.logical(part), TRUE))) {
    refuse_categories(arg, call)
  }
  sizes <- unname(dim(x)[roles[1:2]])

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
  }
  view <- if (is.null(streamed)) stars_view(x, roles, rows) else terra_view(streamed, arg)
  units <- if (is.null(streamed)) lapply(parts, array_units) else lapply(streamed, function(part) terra::units(part)[1])
  times <- along("time", center = FALSE)
  has_times <- is_dated(times) || (is.numeric(times) && standard_names(roles[["time"]]) == "time")
  new_frames(
    view,
    raster_layout,
    channels = if (view$sizes[["channel"]] == length(x)) names(x) else as.character(along("channel")),
    units = vapply(units, function(own) own %||% "", "", USE.NAMES = FALSE),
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
