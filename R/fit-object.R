# A fit is plain R data. Whatever changes its fields raises this version, and teaches check_fit() to
# check them and upgrade_fit() to add them.
fit_format <- 3L

# Unlike `$<-`, it keeps a field that is NULL, so that a lost field can be told from an empty one.
set_fields <- function(x, ...) {
  values <- rlang::list2(...)
  x[names(values)] <- values
  x
}

# How the network forecasts, beyond its stack: see Rollout in src/core/fit/rollout.h.
new_model <- function(feedback, horizon = 1, quantiles = NULL, patch = 1, residual = FALSE, pooled = FALSE) {
  list(
    horizon = horizon,
    quantiles = quantiles,
    patch = patch,
    residual = residual,
    feedback = feedback,
    pooled = pooled
  )
}

# What a fit remembers of its data.
new_data <- function(...) {
  fields <- list(
    x_scaling = NULL, # list(centre, scale), for each channel
    y_scaling = NULL,
    x_variables = new_variables(),
    y_variables = new_variables(),
    never_seen = NULL, # (channel, height, width): the cells that had no target
    static = NULL, # see read_static()
    future = NULL, # see describe_future()
    season = NULL, # see describe_season()
    gaps = NULL, # see marks_gaps()
    baseline = NULL, # see fit-prepare-baseline.R
    bounds = NULL, # see describe_bounds()
    classes = NULL, # see fit-read-targets.R
    is_whole = FALSE, # whether a whole series has one target
    stretch = NULL, # see fit-prepare-bands.R
    calibrated_epoch = NULL, # the epoch whose weights `stretch` was measured on
    trained = NULL, # see describe_training()
    origin = NULL, # see describe_origin()
    grid = NULL, # see new_grid()
    labels = NULL, # an array's names for the grid's rows and columns
    steps = NULL, # the frames that a forecast sees
    window = NULL, # the same, for a series
    layout = NULL,
    sizes = NULL,
    guessed = FALSE, # whether the layout was the default
    weighted = FALSE
  )
  set_fields(fields, ...)
}

new_fit <- function(architecture, weights, loss, model, data) {
  structure(
    list(
      format_version = fit_format,
      architecture = architecture,
      weights = weights,
      loss = loss,
      model = model,
      data = data,
      optimizer = list(),
      history = data.frame(epoch = numeric(), loss = numeric()),
      memory = rows_to_columns(list(), epoch_columns),
      exact = TRUE,
      kept_epoch = 0,
      stopped = "untrained",
      device = "cpu"
    ),
    class = "convlstm_fit"
  )
}

fit_inputs <- function(fit) {
  length(fit$data$x_scaling$centre)
}

fit_outputs <- function(fit) {
  length(fit$data$y_scaling$centre)
}

# A point forecast counts as the median.
fit_levels <- function(fit) {
  fit$model$quantiles %||% 0.5
}

median_level <- function(fit) {
  match(0.5, fit_levels(fit))
}

has_head <- function(fit) {
  !is.null(fit$weights$head.bias)
}

# The head puts out (level, channel, row in the patch, column in the patch), or the first two if it is pooled.
head_outputs <- function(fit) {
  length(fit_levels(fit)) * fit_outputs(fit) * if (fit$model$pooled) 1 else fit$model$patch^2
}

# The (height, width) of forecasts from inputs on `grid`.
output_grid <- function(fit, grid) {
  if (fit$model$pooled) c(1, 1) else grid
}

gives_probabilities <- function(loss) {
  loss %in% c("cross_entropy", "categorical")
}

# The losses of the epoch whose weights the fit has.
kept_losses <- function(fit) {
  losses <- unlist(fit$history[fit$history$epoch == fit$kept_epoch, -1, drop = FALSE])
  losses[!is.na(losses)]
}

fit_shapes <- function(fit, head) {
  shapes <- parameter_shapes(fit$architecture)
  if (head) {
    shapes$head.weight <- c(head_outputs(fit), utils::tail(fit$architecture$hidden_dims, 1), 1, 1)
    shapes$head.bias <- head_outputs(fit)
  }
  shapes
}

# That of the weight that goes with a weight or a bias. A GRU's bias lies outside its convolution.
weight_key <- function(key) {
  sub("([0-9])[.]weight$", "\\1.conv.weight", sub("bias$", "weight", key))
}

# As nn_conv2d() draws them, but from R's random stream.
initial_weights <- function(shapes, forget_bias) {
  Map(
    function(key, shape) {
      if (endsWith(key, "peephole")) {
        return(array(0, shape))
      }
      bound <- 1 / sqrt(prod(shapes[[weight_key(key)]][-1]))
      values <- stats::runif(prod(shape), -bound, bound)
      if (endsWith(key, "conv.bias") && !is.null(forget_bias)) {
        values[forget_rows(shape / 4)] <- forget_bias
      }
      if (length(shape) > 1) array(values, shape) else values
    },
    names(shapes),
    shapes
  )
}

# A fit starts as its baseline, and a residual one as persistence. Probabilities start at the base rate, or the LSTM
# would saturate on its way there when events are rare.
start_head <- function(fit, constant) {
  if (fit$model$residual || !is.null(fit$data$baseline)) {
    fit$weights$head.weight[] <- 0
    fit$weights$head.bias[] <- 0
  } else if (gives_probabilities(fit$loss)) {
    fit$weights$head.bias <- rep(as.vector(constant), each = head_outputs(fit) / length(constant))
  }
  fit
}
