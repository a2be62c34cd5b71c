# Calibrates a fit's bands on errors that no training saw. Each quantile's distance from its neighbour on
# the median's side is multiplied by a factor of 0 or more, so none cross. `data$stretch` has the factors,
# (lead, level, channel), and is NULL for a fit without bands.

# The cells of one sample err together, so fewer than this say little, however large the grid.
samples_to_calibrate <- 10

no_stretch <- function(model, channels) {
  if (length(model$quantiles) > 1) array(1, c(model$horizon, length(model$quantiles), channels))
}

is_calibrated <- function(fit) {
  any(fit$data$stretch != 1)
}

# Moves the levels, which are arrays or tensors, from the median outwards. `factor_of(i, inner, gap)` gives
# the factor for the `gap` of level `i`, whose `inner` neighbour has already moved.
move_levels <- function(levels, median, factor_of) {
  moved <- levels
  for (i in c(median + seq_len(length(levels) - median), rev(seq_len(median - 1)))) {
    inner <- i - sign(i - median)
    gap <- levels[[i]] - levels[[inner]]
    moved[[i]] <- moved[[inner]] + gap * factor_of(i, moved[[inner]], gap)
  }
  moved
}

# Which forecasts are NA, (lead, level): nothing says how wide the bands are beyond the fit's horizon.
withheld_bands <- function(fit, horizon) {
  outer(seq_len(horizon) > fit$model$horizon, fit_levels(fit) != 0.5, "&")
}

# Leads beyond the fit's horizon have no factors of their own, and only their medians are returned.
stretch_leads <- function(fit, horizon) {
  pmin(seq_len(horizon), as.integer(fit$model$horizon))
}

# Both take the network's output, (sample, lead, level, channel, height, width).
stretch_array <- function(values, fit) {
  if (!is_calibrated(fit)) {
    return(values)
  }
  sizes <- dim(values)
  levels <- lapply(seq_len(sizes[[3]]), function(i) c(take_along(values, 3, i)))
  moved <- move_levels(levels, median_level(fit), function(i, ...) {
    rep(fit$data$stretch[stretch_leads(fit, sizes[[2]]), i, ], each = sizes[[1]])
  })
  aperm(array(unlist(moved), c(sizes[-3], sizes[[3]])), c(1, 2, 6, 3:5))
}

stretch_tensor <- function(values, fit, stretch) {
  if (is.null(stretch)) {
    return(values)
  }
  leads <- traceable_tensor(stretch_leads(fit, values$size(2)), values$device)
  factors <- stretch$index_select(1, leads)$unsqueeze(4)$unsqueeze(5)
  torch::torch_stack(
    move_levels(values$unbind(3), median_level(fit), function(i, ...) factors$select(2, i)),
    3
  )
}

# The scaled targets of some rows, and then each level of their forecasts, as (value, lead and channel).
# A target of no weight is NA. Large data are thinned evenly.
held_out_values <- function(fit, samples, rows, engine, call) {
  horizon <- fit$model$horizon
  share <- 64 * values_at_once / (length(rows) * prod(samples$y$sizes[2:3], part_grid(fit, samples)))
  runs <- fold_forecasts(fit, samples, rows, engine, call, function(runs, output, truth, ...) {
    levels <- lapply(seq_along(fit_levels(fit)), function(i) take_along(output, 3, i))
    thinned <- lapply(c(list(truth), levels), function(values) {
      values <- matrix(aperm(array(values, dim(truth)), c(1, 4, 5, 2, 3)), ncol = horizon * fit_outputs(fit))
      values[spread_over(nrow(values), ceiling(share * nrow(values))), , drop = FALSE]
    })
    c(runs, list(thinned))
  })
  do.call(Map, c(list(rbind), runs))
}

# The least factor of `gap` that leaves no more of new targets outside than `level` allows, if they are like
# these: the rank is that of split conformal prediction. Without a target it is 1.
conformal_factor <- function(error, gap, level) {
  usable <- is.finite(error / gap)
  if (!any(usable)) {
    return(1)
  }
  error <- error[usable]
  gap <- gap[usable]
  rank <- min(ceiling((length(gap) + 1) * max(level, 1 - level)), length(gap))
  found <- sort(error / gap, partial = rank)[[rank]]
  found <- if (found > 0) min(found, largest_float) else 0
  # Where most targets tie, as dry cells do, the count alone would close the bands of all the others.
  loss <- function(factor) sum(native_point_losses("pinball", factor * gap, error, level))
  if (found < 1 && loss(found) > loss(1)) 1 else found
}

measure_stretch <- function(fit, samples, rows, engine, call) {
  values <- held_out_values(fit, samples, rows, engine, call)
  found <- rlang::env(stretch = no_stretch(fit$model, fit_outputs(fit)))
  move_levels(values[-1], median_level(fit), function(i, inner, gap) {
    found$stretch[, i, ] <- vapply(seq_len(ncol(gap)), FUN.VALUE = 0, function(j) {
      conformal_factor(values[[1]][, j] - inner[, j], gap[, j], fit_levels(fit)[[i]])
    })
    rep(found$stretch[, i, ], each = nrow(gap))
  })
  found$stretch
}

# Where the data allow no calibration, the fit keeps the factors that it had. Returns the fit.
tell_of_uncalibrated_bands <- function(fit, obstacle) {
  outcome <- if (is_calibrated(fit)) {
    "The bands keep the calibration of {.arg resume}, which was made for its weights."
  } else {
    "The bands are not calibrated, and may be too narrow."
  }
  cli::cli_inform(c(outcome, i = "{rlang::cnd_header(obstacle)}"), class = "torchmem_message_bands")
  fit
}

bands_line <- function(fit) {
  if (is_calibrated(fit)) {
    factors <- range(fit$data$stretch[, -median_level(fit), ])
    epoch <- fit$data$calibrated_epoch %||% fit$kept_epoch
    sprintf(
      "Bands calibrated %s, by factors from %.2f to %.2f",
      if (epoch == fit$kept_epoch) "on held-out errors" else sprintf("for the earlier weights of epoch %.0f", epoch),
      factors[[1]],
      factors[[2]]
    )
  } else if (!is.null(fit$data$stretch)) {
    "Bands not calibrated"
  }
}
