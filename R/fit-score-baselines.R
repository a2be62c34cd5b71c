# The simple forecasts that a fit is scored against. series_baselines() and sample_baselines() learn them, and return a
# function that gives their forecasts for a task.

# `normal` is (case, lead, cell), `anomaly` (case, cell), and `slopes` (lead, cell).
baseline_forecasts <- function(fit, normal, anomaly, slopes) {
  anomaly[is.na(anomaly)] <- 0
  carried <- c(anomaly[rep(seq_len(nrow(anomaly)), nrow(slopes)), ])
  forecasts <- list(c(normal) + carried, c(normal) + carried * rep(slopes, each = nrow(anomaly)), c(normal))
  bounds <- if (gives_probabilities(fit$loss)) matrix(0:1, 2, fit_outputs(fit)) else fit$data$bounds
  lapply(stats::setNames(forecasts, baseline_methods), keep_within, bounds, nrow(anomaly) * nrow(slopes))
}

# Probabilities, (case, class, cell), scaled so that those of each case and cell do.
summing_to_one <- function(values, cases, classes) {
  values <- array(values, c(cases, classes, length(values) / cases / classes))
  c(sweep(values, c(1, 3), colSums(aperm(values, c(2, 1, 3))), "/"))
}

# Each cell's slope at each lead, (lead, cell), from the first `count` frames of a view of anomalies. `carried` has
# their gaps filled.
cell_slopes <- function(anomalies, carried, count, horizon) {
  by_lead <- lapply(seq_len(horizon), function(lead) {
    span <- new_span(1, lead, max(count - lead, 1), is_series = anomalies$sizes[["sample"]] == 1)
    steps <- if (span$is_series) 1 else seq_len(span$count)
    sums <- lapply(steps, function(step) {
      source <- function(view, skip) new_source(span_view(view, span, step - 1 + skip, 1))
      before <- source(carried, 0)
      lag_sums(before, source(anomalies, min(lead, count - 1)), seq_len(before$sizes[["sample"]]) - 1)
    })
    damping_slopes(Reduce(function(a, b) Map(`+`, a, b), sums), anomalies$sizes[["channel"]])
  })
  do.call(rbind, by_lead)
}

# The slopes of a tile's kept cells, (lead, cell).
tile_slopes <- function(slopes, tile) {
  matrix(slopes[, , tile$height$at, tile$width$at], nrow(slopes))
}

# They are learned from the first `count` frames of the view `truth`.
series_baselines <- function(fit, truth, origins, count, horizon, period) {
  gaps <- find_gaps(truth)
  climatology <- measure_climatology(truth, count, period, 1)
  anomalies <- remove_season(truth, climatology, period, 1)
  carried <- fill_view(anomalies, list(gaps = "filled"), gaps)$x
  slopes <- array(cell_slopes(anomalies, carried, count, horizon), c(horizon, frame_sizes(truth)))
  last_class <- if (!is.null(fit$data$classes)) fill_view(truth, list(gaps = "filled"), gaps)$x
  at_origins <- function(view, task) {
    by_origin <- span_view(view, new_span(1, 0, length(origins), TRUE, first = origins[[1]]), 0, 1)
    matrix(kept_values(by_origin, task$rows, task$tile), length(task$rows))
  }
  function(task) {
    targets <- c(outer(origins[task$rows + 1], seq_len(horizon), "+"))
    normal <- climatology_at(climatology, targets, period, task$tile)
    baselines <- baseline_forecasts(fit, normal, at_origins(carried, task), tile_slopes(slopes, task$tile))
    if (is.null(last_class)) {
      return(baselines)
    }
    observed <- c(at_origins(last_class, task)[rep(seq_along(task$rows), horizon), ])
    baselines$persistence <- ifelse(is.na(observed), baselines$climatology, observed)
    lapply(baselines, summing_to_one, length(targets), fit_outputs(fit))
  }
}

# They are learned from the samples' inputs, which `view` shows.
sample_baselines <- function(fit, view, horizon) {
  steps <- view$sizes[["time"]]
  values <- matrix(view_values(view), view$sizes[["sample"]] * steps)
  means <- array(colSums(values, na.rm = TRUE) / pmax(colSums(!is.na(values)), 1), c(frame_sizes(view), 1))
  anomalies <- remove_season(view, means, 1, 1)
  carried <- fill_view(anomalies, list(gaps = "filled"))$x
  slope <- if (steps > 1) c(cell_slopes(anomalies, carried, steps, 1)) else 0 * c(means)
  slopes <- array(outer(seq_len(horizon), slope, function(lead, slope) slope^lead), c(horizon, frame_sizes(view)))
  function(task) {
    count <- length(task$rows)
    last <- kept_values(narrow_view(carried, "time", steps, 1), task$rows, task$tile)
    normal <- climatology_at(means, rep(1, count * horizon), 1, task$tile)
    baseline_forecasts(fit, normal, matrix(last, count), tile_slopes(slopes, task$tile))
  }
}
