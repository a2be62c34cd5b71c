# Brings a stored fit of an older format up to date. docs/internals/forecasting.md lists the formats.

# A saved module holds `data` of any format. Formats 1 and 2 knew no units, ranges or CRS, and did not tell
# training targets from validation ones.
upgrade_data <- function(data) {
  if ("x_variables" %in% names(data)) {
    return(data)
  }
  upgraded <- new_data(!!!data[setdiff(names(data), c("x_channels", "y_channels"))])
  set_fields(
    upgraded,
    x_variables = new_variables(data$x_channels),
    y_variables = new_variables(data$y_channels),
    future = if (!is.null(data$future)) {
      lapply(data$future, function(input) {
        c(input[c("centre", "scale", "uniform")], list(variables = new_variables(input$channels)))
      })
    },
    grid = if (!is.null(data$grid)) do.call(new_grid, data$grid),
    trained = if (!is.null(data$sizes)) {
      samples <- if (is.null(data$window)) data$sizes[["sample"]] else data$sizes[["time"]] - data$window
      list(samples = samples, last_target = data$origin$end, marks = numeric())
    }
  )
}

# Format 1 had no `model`, as it knew one-step point forecasts only. Format 2 knew only targets on the grid.
upgrade_model <- function(model, data) {
  if (is.null(model)) {
    new_model(feedback = length(data$x_scaling$centre) == length(data$y_scaling$centre))
  } else {
    set_fields(model, pooled = model$pooled %||% FALSE)
  }
}

upgrade_fit <- function(fit) {
  if (fit$format_version == 1) {
    fit <- set_fields(fit, exact = TRUE)
  } else {
    # A field that was lost must not pass for an empty one.
    stopifnot(setdiff(names(new_data()), fields_of_format_3) %in% names(fit$data), is.list(fit$model))
  }
  set_fields(
    fit,
    format_version = fit_format,
    model = upgrade_model(fit$model, fit$data),
    data = upgrade_data(fit$data)
  )
}

fields_of_format_3 <- c(
  c("x_variables", "y_variables", "calibrated_epoch", "trained"),
  c("gaps", "baseline", "bounds", "classes", "is_whole")
)
