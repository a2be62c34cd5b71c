# Checks a fit, whole, where it enters.

check_fit <- function(fit, arg = caller_arg(fit), call = caller_env()) {
  force(arg)
  if (!inherits(fit, "convlstm_fit") || !is.list(fit)) {
    abort_input("{.arg {arg}} must be a fit from {.fn convlstm_fit}, not {describe(fit)}.", call = call)
  }
  version <- fit[["format_version"]]
  if (!rlang::is_scalar_integer(version) || !version %in% seq_len(fit_format)) {
    abort_input(
      c(
        "{.arg {arg}} must have a format version from 1 to {fit_format}, not {describe(version)}.",
        i = "If a later torchmem saved it, upgrade torchmem. If not, it is damaged."
      ),
      call = call
    )
  }
  if (version < fit_format) {
    fit <- tryCatch(upgrade_fit(fit), error = function(error) fit)
  }
  damaged <- damaged_field(fit)
  if (!is.null(damaged)) {
    abort_input(
      "{.arg {arg}} is damaged: {.code ${damaged}} is missing, malformed, or at odds with the rest.",
      call = call
    )
  }
  fit
}

# The first field that fails its test, or NULL. A test may rely on those before it.
damaged_field <- function(fit) {
  fit <- unclass(fit)
  first_failure <- function(tests, fields, prefix) {
    for (name in names(tests)) {
      passes <- function() {
        (name %in% c(names(fields), optional_fields)) && isTRUE(all(tests[[name]](fields[[name]], fit)))
      }
      if (!tryCatch(passes(), error = function(error) FALSE, warning = function(warning) FALSE)) {
        return(paste0(prefix, name))
      }
    }
    NULL
  }
  first_failure(frame_tests, fit, "") %||%
    first_failure(model_tests, fit[["model"]], "model$") %||%
    first_failure(data_tests, fit[["data"]], "data$") %||%
    first_failure(state_tests, fit, "")
}

optional_fields <- c("optimizer", "example", "example_time", "constant_loss")

is_record <- function(x, fields) {
  rlang::is_bare_list(x) && identical(names(x), fields)
}

is_whole <- function(x, min = 1, max = .Machine$integer.max) {
  rlang::is_bare_numeric(x, 1) && are_counts(x, min, max)
}

is_one_of <- function(x, choices) {
  rlang::is_string(x) && x %in% choices
}

# Doubles of that shape, none of them NA or larger than `largest`.
is_numbers <- function(x, shape = length(x), largest = .Machine$double.xmax) {
  rlang::is_bare_double(x) &&
    length(x) > 0 &&
    identical(as.double(dim(x) %||% length(x)), as.double(shape)) &&
    !anyNA(x) &&
    largest_magnitude(x) <= largest
}

is_scaling <- function(x, zero = FALSE) {
  is_numbers(x$centre) && is_numbers(x$scale, length(x$centre)) && all(x$scale > 0 | (zero & x$scale == 0))
}

is_variables <- function(x, count) {
  is_text <- function(text) is.null(text) || rlang::is_bare_character(text, count)
  is_record(x, c("names", "units", "range")) &&
    is_text(x$names) &&
    is_text(x$units) &&
    (is.null(x$range) || is_numbers(x$range, c(2, count), Inf))
}

has_shapes <- function(arrays, shapes, largest) {
  is_record(arrays, names(shapes)) && all(unlist(Map(is_numbers, arrays, shapes, largest)))
}

is_table <- function(x, columns) {
  is.data.frame(x) && all(columns %in% names(x)) && all(vapply(x, is.numeric, TRUE), lengths(x) == nrow(x))
}

or_null <- function(test) {
  function(x, fit) is.null(x) || all(test(x, fit))
}

is_flag_field <- function(x, fit) rlang::is_bool(x)

fit_grid <- function(fit) unname(fit$data$sizes[c("height", "width")]) %||% dim(fit$data$never_seen)[2:3]

frame_tests <- list(
  architecture = function(x, fit) {
    identical(x, do.call(new_architecture, x, quote = TRUE)) && !x$bidirectional
  },
  loss = function(x, fit) is_one_of(x, c("mse", "mae", "cross_entropy", "categorical", "pinball")),
  model = function(x, fit) rlang::is_bare_list(x),
  data = function(x, fit) rlang::is_bare_list(x)
)

model_tests <- list(
  horizon = function(x, fit) is_whole(x, max = most_leads),
  quantiles = function(x, fit) {
    if (fit$loss != "pinball") is.null(x) else is_numbers(x) && all(diff(c(0, x, 1)) > 0) && 0.5 %in% x
  },
  patch = function(x, fit) is_whole(x),
  feedback = is_flag_field,
  pooled = function(x, fit) rlang::is_bool(x) && !(x && fit$model$feedback),
  residual = function(x, fit) rlang::is_bool(x) && (!x || (fit$model$feedback && fit$loss != "cross_entropy"))
)

data_tests <- list(
  x_scaling = function(x, fit) is_record(x, c("centre", "scale")) && is_scaling(x),
  y_scaling = function(x, fit) {
    is_record(x, c("centre", "scale")) &&
      is_scaling(x, zero = TRUE) &&
      (!fit$model$feedback || fit_outputs(fit) == fit_inputs(fit))
  },
  x_variables = function(x, fit) is_variables(x, fit_inputs(fit)),
  y_variables = function(x, fit) is_variables(x, fit_outputs(fit)),
  calibrated_epoch = or_null(function(x, fit) is_whole(x, 0)),
  trained = or_null(function(x, fit) {
    is_record(x, c("samples", "last_target", "marks")) &&
      is_whole(x$samples) &&
      (is.null(x$last_target) || is_whole(x$last_target, min = -.Machine$integer.max)) &&
      rlang::is_bare_double(x$marks) &&
      !anyNA(x$marks)
  }),
  layout = or_null(function(x, fit) rlang::is_bare_character(x) && is_layout(x)),
  steps = function(x, fit) if (is.null(fit$data$layout)) is.null(x) else is_whole(x),
  window = function(x, fit) {
    has_window <- !is.null(fit$data$layout) && !"sample" %in% fit$data$layout
    if (has_window) is_whole(x) && x == fit$data$steps else is.null(x)
  },
  sizes = or_null(function(x, fit) {
    is_numbers(x) && identical(names(x), all_dimensions) && are_counts(x, 1, Inf) && x[[3]] == fit_inputs(fit)
  }),
  guessed = function(x, fit) rlang::is_bool(x) && (!x || !is.null(fit$data$sizes)),
  weighted = is_flag_field,
  never_seen = or_null(function(x, fit) {
    is.logical(x) && !anyNA(x) && identical(as.double(dim(x)), as.double(c(fit_outputs(fit), fit_grid(fit))))
  }),
  static = or_null(function(x, fit) is_numbers(x, c(nrow(x), fit_grid(fit)), largest_float)),
  future = or_null(function(x, fit) {
    is_input <- function(input) {
      is_record(input, c("centre", "scale", "uniform", "variables")) &&
        is_scaling(input) &&
        rlang::is_bool(input$uniform) &&
        is_variables(input$variables, length(input$centre))
    }
    rlang::is_bare_list(x) && length(x) > 0 && rlang::is_named(x) && all(vapply(x, is_input, TRUE))
  }),
  season = or_null(function(x, fit) {
    is_climatology <- function(values, channels, grid) {
      if (gives_probabilities(fit$loss)) {
        is.null(values)
      } else {
        is_numbers(values, c(channels, grid, floor(x$period)))
      }
    }
    is_record(x, c("period", "x", "y")) &&
      is_numbers(x$period, 1) &&
      (x$period >= 2 || x$period == 1) &&
      is_climatology(x$x, fit_inputs(fit), fit_grid(fit)) &&
      is_climatology(target_climatology(x), fit_outputs(fit), output_grid(fit, fit_grid(fit))) &&
      !is.null(fit$data$origin)
  }),
  gaps = or_null(function(x, fit) is_one_of(x, c("filled", "marked"))),
  baseline = or_null(function(x, fit) {
    leads <- c(fit$model$horizon, fit_outputs(fit))
    has_shape <- function(values, is_wanted, shape) {
      if (is_wanted) is_numbers(values, shape, largest_float) else is.null(values)
    }
    is_record(x, c("method", "damping", "regression", "trust", "gain")) &&
      is_one_of(x$method, c(baseline_methods, "linear regression")) &&
      has_shape(x$damping, fit$model$residual, c(leads, if (is.null(fit$data$season)) c(1, 1) else fit_grid(fit))) &&
      has_shape(
        x$regression,
        fit$model$pooled,
        c(leads, 1 + 2 * has_cycle(fit$data), fit$data$steps, fit_inputs(fit), fit_grid(fit))
      ) &&
      is_numbers(x$trust, leads[[1]], 1) &&
      (is.null(x$gain) || is_numbers(x$gain, 1, 1))
  }),
  bounds = or_null(function(x, fit) is_numbers(x, c(2, fit_outputs(fit)), Inf) && all(x[1, ] < x[2, ])),
  classes = function(x, fit) {
    if (fit$loss != "categorical") {
      return(is.null(x))
    }
    is_record(x, c("labels", "values", "name", "shares")) &&
      !fit$model$feedback &&
      rlang::is_bare_character(x$labels, fit_outputs(fit)) &&
      is_numbers(x$values, fit_outputs(fit)) &&
      is_numbers(x$shares, fit_outputs(fit), 1) &&
      rlang::is_string(x$name)
  },
  is_whole = is_flag_field,
  stretch = function(x, fit) {
    if (length(fit_levels(fit)) == 1) {
      return(is.null(x))
    }
    shape <- c(fit$model$horizon, length(fit_levels(fit)), fit_outputs(fit))
    is_numbers(x, shape, largest_float) && all(x >= 0, x[, median_level(fit), ] == 1)
  },
  origin = or_null(function(x, fit) {
    is_record(x, c("start", "end", "fingerprint", "time", "clock")) &&
      is_whole(x$start, min = -.Machine$integer.max) &&
      is_whole(x$end, min = x$start) &&
      is_numbers(x$fingerprint) &&
      if (is.null(x$clock)) is.null(x$time) else is_clock(x$clock, x$time)
  }),
  labels = or_null(function(x, fit) {
    is_axis <- function(labels, size) is.null(labels) || rlang::is_bare_character(labels, size)
    is_record(x, c("height", "width")) && all(unlist(Map(is_axis, x, fit_grid(fit))))
  }),
  grid = or_null(function(x, fit) {
    is_record(x, c("x", "y", "lonlat", "crs", "rectilinear")) &&
      (is.null(x$crs) || rlang::is_string(x$crs)) &&
      rlang::is_bool(x$rectilinear) &&
      is_numbers(x$y, fit_grid(fit)[[1]]) &&
      is_numbers(x$x, fit_grid(fit)[[2]]) &&
      rlang::is_bool(x$lonlat)
  })
)

is_clock <- function(clock, time) {
  extras <- list(
    offset = function(x) is_whole(x, 0, 365),
    days = function(x) is_numbers(x) && are_counts(x, 1, 31),
    skips_leap_days = isTRUE,
    calendar = function(x) is_one_of(x, model_calendars)
  )
  needed <- unlist(list("year part" = "offset", "month part" = "days")[clock$unit])
  is_record(clock[1:2], c("unit", "step")) &&
    all(needed %in% names(clock), vapply(names(clock)[-(1:2)], function(name) extras[[name]](clock[[name]]), TRUE)) &&
    is_one_of(clock$unit, clock_units) &&
    is_numbers(clock$step, 1) &&
    clock$step > 0 &&
    length(time) == 1 &&
    is.numeric(unclass(time)) &&
    is.finite(time) &&
    is_dated(time) == (clock$unit != "number")
}

state_tests <- list(
  weights = function(x, fit) {
    is_plain <- head_outputs(fit) == fit_outputs(fit) && !gives_probabilities(fit$loss) && !fit$model$pooled
    has_shapes(x, fit_shapes(fit, has_head(fit)), largest_float * 1.001) &&
      fit$architecture$input_dim == stack_channels(fit$model, fit$data) &&
      (has_head(fit) || (is_plain && fit_outputs(fit) == utils::tail(fit$architecture$hidden_dims, 1)))
  },
  optimizer = or_null(function(x, fit) {
    shapes <- fit_shapes(fit, has_head(fit))
    has_moments <- is_record(x, c("mean", "variance", "step")) &&
      has_shapes(x$mean, shapes, Inf) &&
      has_shapes(x$variance, shapes, Inf)
    if (has_moments) {
      all(vapply(x$variance, min, 0) >= 0) && is_whole(x$step, 0, 2^53)
    } else {
      identical(x, list())
    }
  }),
  history = function(x, fit) {
    is_table(x, c("epoch", "loss")) &&
      identical(names(x), c("epoch", "loss", "validation_loss")[seq_along(x)]) &&
      all(x$epoch == seq_len(nrow(x)), is.finite(x$loss))
  },
  memory = function(x, fit) {
    is_table(x, epoch_columns) &&
      identical(as.double(x$epoch), as.double(fit$history$epoch)) &&
      !anyNA(x$seconds)
  },
  exact = is_flag_field,
  kept_epoch = function(x, fit) is_whole(x, 0, nrow(fit$history)),
  stopped = function(x, fit) is_one_of(x, names(stop_reasons)),
  device = function(x, fit) rlang::is_string(x) && grepl("^(cpu|cuda|mps)(:[0-9]+)?$", x),
  example = or_null(function(x, fit) {
    is_record(x, c("truth", "forecast")) &&
      all(vapply(x, function(map) is.double(map) && is.matrix(map), TRUE)) &&
      identical(dim(x$truth), dim(x$forecast))
  }),
  example_time = or_null(function(x, fit) rlang::is_string(x)),
  constant_loss = or_null(function(x, fit) {
    is_numbers(x, largest = Inf) && identical(names(x), c("loss", "validation_loss")[seq_along(x)])
  })
)
