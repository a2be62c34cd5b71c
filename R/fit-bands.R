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
  leads <- torch::torch_tensor(stretch_leads(fit, values$size(2)), device = values$device)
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
  each <- prod(samples$y$sizes[-1])
  share <- 64 * values_at_once / (length(rows) * each)
  in_pieces <- piece_runner(samples_at_once(fit, samples, horizon, engine), call)
  runs <- lapply(runs_of(length(rows), max(16 * values_at_once %/% each, 1)), function(run) {
    some <- function(view) narrow_view(view, "sample", rows[[run[[1]]]] + 1, length(run))
    inputs <- list(x = some(samples$x), known = lapply(samples$known, some))
    output <- in_pieces(function(piece) run_network(fit, inputs, horizon, piece, engine, call))
    truth <- scale_values(view_values(some(samples$y)), samples$y)
    if (!is.null(samples$weights)) {
      truth[view_values(some(samples$weights)) == 0] <- NA
    }
    levels <- lapply(seq_along(fit_levels(fit)), function(i) take_along(output, 3, i))
    lapply(c(list(truth), levels), function(values) {
      values <- matrix(aperm(array(values, dim(truth)), c(1, 4, 5, 2, 3)), ncol = horizon * fit_outputs(fit))
      values[spread_over(nrow(values), ceiling(share * nrow(values))), , drop = FALSE]
    })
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

# The factors from a fit's own validation part if that will do, and else from a second fit that is trained
# without the last samples. `set_up(task)` starts that one. What stands in the way is an input error.
find_stretch <- function(fit, setup, set_up, settings, engine, call) {
  task <- setup$task
  needs_second <- !settings$resumed && settings$validation < settings$calibration
  if (needs_second) {
    task$rows <- split_rows(task$span, settings$calibration, "calibration", call)
  }
  held_out <- task$rows$validation
  if (settings$resumed && length(held_out) > 0) {
    held_out <- untrained_rows(fit, task, held_out)
  }
  if (length(held_out) < samples_to_calibrate) {
    abort_input(
      paste(
        "{.arg {if (needs_second) 'calibration' else 'validation'}} must hold out at least",
        "{samples_to_calibrate} samples{if (settings$resumed) ' that the fit never trained on' else ''},",
        "not {length(held_out)}."
      ),
      call = call
    )
  }
  if (needs_second) {
    # What there is to say of the data has been said.
    setup <- suppressWarnings(suppressMessages(set_up(task)))
    settings <- set_fields(settings, epochs = fit$kept_epoch, patience = Inf, title = "Calibrating")
    second <- run_training(setup$fit, setup$samples, task$rows["train"], settings, engine, call)
    fit <- second$fit
    signal_stop(second, "The second fit, for calibration,", call)
  }
  measure_stretch(fit, setup$samples, held_out, engine, call)
}

# Where the data allow no calibration, the fit keeps the factors that it had, with a message.
calibrate_bands <- function(fit, setup, set_up, settings, engine, call = caller_env()) {
  if (is.null(fit$data$stretch)) {
    return(fit)
  }
  if (settings$calibration == 0) {
    fit$data$stretch[] <- 1
    return(fit)
  }
  outcome <- if (is_calibrated(fit)) {
    "The bands keep the calibration of {.arg resume}, which was made for its weights."
  } else {
    "The bands are not calibrated, and may be too narrow."
  }
  tryCatch(
    {
      fit$data$stretch <- find_stretch(fit, setup, set_up, settings, engine, call)
      fit$data$calibrated_epoch <- fit$kept_epoch
      fit
    },
    torchmem_error_input = function(error) {
      cli::cli_inform(c(outcome, i = "{rlang::cnd_header(error)}"), class = "torchmem_message_bands")
      fit
    }
  )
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
