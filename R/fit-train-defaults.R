# What a fit chooses for each argument that is NULL. docs/internals/forecasting.md gives the reasons.

# Samples get the model of the tutorial.
sample_defaults <- list(
  batch_size = 100,
  learning_rate = 0.001,
  schedule = "constant",
  patch = 1,
  dilations = 1,
  residual = FALSE
)

series_training <- list(batch_size = 8, learning_rate = 0.003, schedule = "cosine", teacher_epochs = 0)

# `given` with `defaults` in place of its NULLs.
or_defaults <- function(given, defaults) {
  open <- Filter(function(name) is.null(given[[name]]), names(defaults))
  replace(given, open, defaults[open])
}

# Short, since a longer one costs samples and time, and leaves most of a short series for training. The regression
# of an index gains from more.
default_window <- function(steps, horizon, y) {
  max(min(if (isTRUE(y$is_index)) 6 else 3, (steps - horizon) %/% 4), 1)
}

# The least that brings a grid down to about this many patches, and that divides each axis that wraps around.
patches_wanted <- 1500

default_patch <- function(grid, circular) {
  sizes <- seq_len(min(ceiling(sqrt(prod(grid) / patches_wanted)), 4, grid))
  max(Filter(function(patch) all(!circular | grid %% patch == 0), sizes))
}

needs_head <- function(chosen) {
  any(chosen$scale, chosen$loss == "cross_entropy", !is.null(chosen$quantiles), chosen$residual, chosen$patch > 1)
}

chooses_from_data <- function(task, given) {
  (task$is_series || has_labels(task)) && !isFALSE(given$head)
}

# Whether a fit is of a kind that only those choices make.
is_chosen_fit <- function(fit) {
  !is.null(fit$data$baseline) || fit$model$pooled || fit$data$is_whole || !is.null(fit$data$classes)
}

# Only then are the last samples a fair test. Labelled ones often come sorted by their labels.
runs_in_time <- function(task) {
  task$is_series && !isTRUE(task$y$is_whole)
}

# The arguments of a new fit, with none left to choose but the season, the epochs, and whether `residual` has a
# baseline.
choose_model <- function(given, task, call) {
  for (name in c("residual", "scale", "head")) {
    if (!is.null(given[[name]])) check_flag(given[[name]], name, call)
  }
  if (!is.null(given$patch)) {
    check_count(given$patch, arg = "patch", call = call)
  }
  if (has_labels(task) && isFALSE(given$head)) {
    abort_input("These targets are no frames of the network's own, so {.arg head} must be TRUE.", call = call)
  }
  if (!is.null(task$y$classes)) {
    if (given$loss == "mae" || !is.null(given$quantiles) || !is.null(given$bounds)) {
      abort_input(
        "Classes have a loss of their own, so leave out {.arg {c('loss', 'quantiles', 'bounds')}}.",
        call = call
      )
    }
    given$loss <- "categorical"
  }
  if (!chooses_from_data(task, given)) {
    chosen <- or_defaults(given, c(sample_defaults, list(season = FALSE)))
    chosen$scale <- chosen$scale %||% !isFALSE(chosen$season)
    chosen$head <- chosen$head %||% needs_head(chosen)
    chosen$hidden_dims <- chosen$hidden_dims %||% c(64, if (!chosen$head) task_outputs(task))
    return(chosen)
  }
  grid <- grid_sizes(task$x$view)
  patch <- given$patch %||% default_patch(grid, rep_len(given$circular %in% TRUE, 2))
  hidden_dims <- given$hidden_dims %||% c(16, 8)
  # The first layer sees its neighbours, and the last a good part of the grid, unless crops would then be all margin.
  far <- pmin(pmax(round(grid / patch / 6), 1), if (is_cropped(grid) && !isTRUE(task$y$is_index)) 2 else most_spacing)
  has_baseline <- is.null(given$residual) &&
    runs_in_time(task) &&
    !gives_probabilities(given$loss) &&
    (is.null(task$y) || !isFALSE(given$scale))
  defaults <- list(
    scale = TRUE,
    head = TRUE,
    patch = patch,
    hidden_dims = hidden_dims,
    dilations = if (length(hidden_dims) > 1) c(rep(list(1), length(hidden_dims) - 1), list(far)) else 1,
    residual = has_baseline && is.null(task$y),
    season = if (!is_series(task$x)) FALSE
  )
  c(or_defaults(given, c(series_training, defaults)), has_baseline = has_baseline)
}

# The settings of a search for the number of epochs, which counts in updates so that it suits few samples and many.
search_settings <- function(settings, samples) {
  updates <- ceiling(samples / settings$batch_size)
  set_fields(
    settings,
    epochs = max(ceiling(1000 / updates), 3),
    patience = min(settings$patience, max(ceiling(120 / updates), 2)),
    schedule = "constant"
  )
}

# Where no samples can be held out to find the epochs, there are about this many updates.
untested_updates <- 600

# Many epochs on a few new samples would undo what a resumed fit has learned from all the others.
default_epochs <- function(resume, samples) {
  usual <- if (!is.null(resume) && is_chosen_fit(resume)) max(resume$kept_epoch, 1) else 100
  max(round(usual * min(samples / max(resume$data$trained$samples, 1), 1)), 1)
}

# Says what a new fit of a series has chosen, of the arguments that were not `given`.
tell_choices <- function(fit, settings, given) {
  data <- fit$data
  lower <- data$bounds[1, ]
  choices <- c(
    window = data$window,
    season = if (has_cycle(data)) signif(data$season$period, 5) else "FALSE",
    patch = fit$model$patch,
    hidden_dims = deparse(as.double(fit$architecture$hidden_dims)),
    batch_size = settings$batch_size,
    epochs = fit$kept_epoch,
    bounds = if (any(lower == 0)) "c(0, Inf)"
  )
  choices <- choices[vapply(given[names(choices)], is.null, TRUE)]
  lines <- c(
    if (length(choices) > 0) paste0("Chose ", toString(paste(names(choices), "=", choices)), "."),
    baseline_line(fit)
  )
  if (length(lines) > 0) {
    cli::cli_inform(c(i = "{lines[1]}", i = "{lines[2]}")[seq_along(lines)], class = "torchmem_message_defaults")
  }
}
