#' Score a fit's hindcasts against simple forecasts
#'
#' Forecasts each frame of a held-out period at each lead, from the frames that
#' were observed before it, and scores the fit beside three baselines. Every
#' method and lead is scored on the same frames and cells. `plot()` draws the
#' scores against the lead, and [convlstm_hindcast()] gives the forecasts themselves.
#'
#' @section Baselines:
#' They are learned for each cell, from the frames before `from`, and keep to the fit's `bounds`.
#'
#' * `"climatology"` is the cell's mean, in each phase of the `season` if there is one. It is smoothed as the fit's is.
#' * `"persistence"` adds to that the last valid anomaly, so without a season it
#'   repeats the last valid value.
#' * `"damped persistence"` shrinks that anomaly by its least-squares slope at that lead.
#'
#' For samples they are learned from the input frames, and the slope is that of one
#' step, to the power of the lead. There are none if the targets of samples have
#' other variables than their inputs, but classes have their shares of the training targets as a climatology.
#' In a series of classes, persistence is the last valid class.
#'
#' @section Scores:
#' Those of a fit with quantiles are of its median, unless they say otherwise. Classes have only `accuracy`, `brier`
#' and `skill`. Their Brier score is summed over the classes, and its root takes the place of the RMSE.
#'
#' | Column | Meaning |
#' |---|---|
#' | `rmse`, `mae`, `bias` | The root mean square, mean absolute and mean of forecast less truth, in the data's units |
#' | `csi_5` | For each threshold, the critical success index: hits over hits, misses and false alarms |
#' | `fss_5` | For each threshold, the fractions skill score, in squares of `neighbourhood` cells |
#' | `coverage` | With quantiles, the share of values from the lowest to the highest |
#' | `crps` | With quantiles, the CRPS, where each has the probability that is nearest to it. A baseline's is its MAE |
#' | `acc` | The anomaly correlation, uncentred, about the baselines' climatology |
#' | `accuracy`, `brier` | For classes and under cross-entropy, the share that is right, and the Brier score |
#' | `skill` | The share by which the fit's RMSE is below that of the best baseline |
#' | `skill_low`, `skill_high` | Its 90% interval, from a bootstrap over blocks of neighbouring origins |
#' | `count` | The number of values that were scored |
#'
#' @inheritParams convlstm_hindcast
#' @param thresholds Values at which to score the event "at least this much".
#' @param neighbourhood The side of the fractions skill score's squares, an odd number of cells.
#' @param weights How much each cell counts: `NULL` for all alike, `"area"` for a raster in longitude and latitude, or
#'   a matrix or raster.
#' @param by `"lead"` for a table, or `"cell"` for maps.
#' @returns A data frame with a row for each `method` and `lead`, and for each `channel` if there are several.
#'
#'   With `by = "cell"`, a list of the fit's own scores. Each is an object like `x`, with the leads in place of the
#'   times.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' wave <- outer(1:60, outer(1:6, 1:8, "+"), function(time, place) sin((place - time) / 2))
#' fit <- convlstm_fit(wave[1:45, , ], horizon = 3, epochs = 20)
#' scores <- convlstm_score(fit, wave, from = 46, thresholds = 0.5)
#' scores
#' plot(scores)
convlstm_score <- function(
  fit,
  x,
  from = NULL,
  horizon = NULL,
  ...,
  y = NULL,
  thresholds = NULL,
  neighbourhood = 5,
  weights = NULL,
  by = c("lead", "cell"),
  season = NULL,
  future = NULL,
  start = NULL,
  layout = NULL,
  device = "cpu",
  threads = NULL
) {
  check_no_dots(...)
  if (!is.null(thresholds) && (!is.numeric(thresholds) || !all(is.finite(thresholds)))) {
    abort_input("{.arg thresholds} must be finite numbers or NULL, not {describe(thresholds)}.")
  }
  check_number(neighbourhood, function(side) side >= 1 && side %% 2 == 1, "an odd number of cells")
  by_cell <- check_choice(by, c("lead", "cell")) == "cell"
  need_fit_engine("`convlstm_score()`")
  engine <- local_engine(device, threads)
  overlap <- if (length(thresholds) > 0) neighbourhood %/% 2 else 0
  cases <- hindcast_cases(fit, x, from, horizon, y, season, future, start, layout, engine, overlap)
  fit <- cases$fit
  if (fit$model$pooled && (by_cell || !is.null(weights))) {
    abort_input('The forecasts have no grid, so leave out {.arg weights} and {.code by = "cell"}.')
  }
  if (!is.null(fit$data$classes) && !is.null(thresholds)) {
    abort_input("The forecasts are of classes, so leave out {.arg thresholds}.")
  }
  how <- list(
    thresholds = unique(as.double(thresholds)),
    neighbourhood = neighbourhood,
    weights = read_cell_weights(weights, cases$x)
  )
  sums <- sum_terms(cases, how, by_cell)
  if (sum(sums$convlstm$count) == 0) {
    abort_input("The held-out frames must have some values where the fit forecasts, but all are NA.")
  }
  if (by_cell) score_maps(fit, sums, cases) else score_table(fit, sums, cases$horizon)
}

# Each method's sums of each term: (origin, lead and channel), or `by_cell` (lead and channel, height, width).
sum_terms <- function(cases, how, by_cell) {
  sizes <- cases$plan$sizes
  columns <- sizes[[2]] * sizes[[4]] / values_per_target(cases$fit)
  total <- function(values) if (by_cell) colSums(values, na.rm = TRUE) else rowSums(values, na.rm = TRUE, dims = 3)
  sums <- list()
  for_each_case(cases, function(case, task) {
    at <- lapply(task$tile, `[[`, "at")
    rows <- task$rows + 1
    more <- method_terms(cases$fit, case, how, task$tile, total)
    for (method in names(more)) {
      for (term in names(more[[method]])) {
        own <- c(more[[method]][[term]])
        if (is.null(sums[[method]][[term]])) {
          sums[[method]] <<- sums[[method]] %||% list()
          sums[[method]][[term]] <<- array(0, if (by_cell) c(columns, sizes[5:6]) else c(sizes[[1]], columns))
        }
        if (by_cell) {
          sums[[method]][[term]][, at$height, at$width] <<- sums[[method]][[term]][, at$height, at$width] + own
        } else {
          sums[[method]][[term]][rows, ] <<- sums[[method]][[term]][rows, ] + own
        }
      }
    }
  })
  sums
}

# (height, width), or NULL for equal weights.
read_cell_weights <- function(weights, x, call = caller_env()) {
  if (is.function(weights) || (!is_raster(weights) && length(dim(weights)) > 2)) {
    abort_input(
      '{.arg weights} must be "area", or have one weight for each cell, not be {describe(weights)}.',
      call = call
    )
  }
  view <- read_loss_weights(weights, x, x, call)
  if (!is.null(view)) array(view_values(set_fields(view, sizes = replace(view$sizes, 1:3, 1))), grid_sizes(view))
}

# The scores of each method from its sums, with the skill of the first.
scores_of <- function(sums) {
  scores <- lapply(sums, scores_from_terms)
  if (length(scores) > 1) {
    scores$convlstm$skill <- skill_of(lapply(sums, `[[`, "squares"))
  }
  scores
}

score_maps <- function(fit, sums, cases) {
  scores <- scores_of(sums)$convlstm
  variables <- if (is.null(fit$data$classes)) forecast_variables(fit, cases$x) else new_variables(fit$data$classes$name)
  lapply(stats::setNames(nm = setdiff(names(scores), "count")), function(name) {
    values <- array(
      scores[[name]],
      c(1, cases$horizon, 1, fit_outputs(fit) / values_per_target(fit), grid_sizes(cases$x$view))
    )
    in_units <- name %in% c("rmse", "mae", "bias", "crps")
    restore_frames(values, cases$x, NULL, 0.5, new_variables(variables$names, if (in_units) variables$units))
  })
}

score_table <- function(fit, sums, horizon) {
  scores <- scores_of(lapply(sums, lapply, colSums))
  if (length(scores) > 1) {
    scores$convlstm[c("skill_low", "skill_high")] <- skill_interval(lapply(sums, `[[`, "squares"), horizon)
  }
  channels <- fit$data$classes$name %||% fit$data$y_variables$names %||% seq_len(fit_outputs(fit))
  columns <- c(setdiff(names(scores$convlstm), "count"), "count")
  table <- do.call(
    rbind,
    lapply(names(scores), function(method) {
      own <- lapply(stats::setNames(nm = columns), function(name) scores[[method]][[name]] %||% NA_real_)
      data.frame(method, lead = seq_len(horizon), channel = rep(channels, each = horizon), own, check.names = FALSE)
    })
  )
  table <- table[order(match(table$channel, channels)), setdiff(names(table), if (length(channels) == 1) "channel")]
  band <- diff(range(fit_levels(fit)))
  structure(
    table,
    row.names = seq_len(nrow(table)),
    band = if (band > 0) band,
    variables = if (is.null(fit$data$classes)) fit$data$y_variables[c("names", "units")],
    class = c("convlstm_score", "data.frame")
  )
}
