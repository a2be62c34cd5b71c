# The simple forecast that a fit corrects, and how far the correction is trusted. `data$baseline` is NULL, or has
#
#   method       "climatology", "persistence", "damped persistence" or "linear regression"
#   damping      where the targets are the inputs, the share of the last anomaly that remains:
#                (lead, channel, height or 1, width or 1)
#   regression   for an index, see fit-prepare-regression.R
#   trust        (lead): the share of the network's correction that forecasts use
#   gain         how much that lowered the RMSE on held-out samples, or NULL if it was not measured

baseline_methods <- c("persistence", "damped persistence", "climatology")

# The sums of a regression of each target on the last frame of its window, (lead, cell). `x` and `y` are sources.
lag_sums <- function(x, y, rows) {
  last <- narrow_view(x, "time", x$sizes[["time"]], 1)
  leads <- y$sizes[["time"]]
  sums <- measure_by_strip(x, leading = leads * x$sizes[["channel"]], trailing = 2, function(strip) {
    views <- lapply(list(y, last), narrow_to_strip, strip)
    fold_rows(views, rows, result = 0, function(sums, values) {
      before <- scale_values(values[[2]], x)
      if (leads > 1) {
        before <- before[, rep(1, leads), , , , drop = FALSE]
      }
      products <- before * scale_values(values[[1]], x)
      total <- function(each) colSums(each, na.rm = TRUE)
      sums + c(total(products), total(before^2 + 0 * products))
    })
  })
  list(products = matrix(sums[, , , 1], leads), squares = matrix(sums[, , , 2], leads))
}

# The least-squares slopes, (lead, cell). With `own` below 1, each cell's is drawn towards that of its whole channel.
damping_slopes <- function(sums, channels, own = 1) {
  pooled <- lapply(sums, function(each) rowSums(matrix(each, nrow(each) * channels)))
  common <- ifelse(pooled$squares > 0, pooled$products / pooled$squares, 0)
  slopes <- common + own * ifelse(sums$squares > 0, sums$products / sums$squares - common, 0)
  pmin(pmax(slopes, -1), 1)
}

# A fit never reads the past of a `y`, so the baselines of one cannot persist.
choose_baseline <- function(fit, samples, rows) {
  own <- if (fit$model$residual) {
    choose_damping(samples, rows, is_tied = !is.null(fit$data$season))
  } else if (fit$model$pooled) {
    list(method = "linear regression", regression = learn_regression(samples, rows))
  } else {
    list(method = "climatology")
  }
  list(
    method = own$method,
    damping = own$damping,
    regression = own$regression,
    trust = rep(1, fit$model$horizon),
    gain = NULL
  )
}

# On fewer held-out samples than this, the best baseline is a matter of luck. The first is then used, which has one
# slope for each lead and channel.
samples_to_choose <- 8

# Learns each baseline from the first two thirds of `rows`, and takes the one that is best on the rest. Only a fit that
# is tied to its grid may have a slope for each cell.
choose_damping <- function(samples, rows, is_tied) {
  channels <- samples$x$sizes[["channel"]]
  damped <- function(own) function(sums) damping_slopes(sums, channels, own)
  methods <- c(
    lapply(stats::setNames(nm = if (is_tied) seq(0, 1, 0.25) else 0), damped),
    persistence = function(sums) 0 * sums$squares + 1,
    climatology = function(sums) 0 * sums$squares
  )
  is_early <- seq_along(rows) <= ceiling(length(rows) * 2 / 3) | length(rows) < 3 * samples_to_choose
  sums <- lag_sums(samples$x, samples$y, rows[is_early])
  best <- 1
  if (!all(is_early)) {
    late <- lag_sums(samples$x, samples$y, rows[!is_early])
    best <- which.min(vapply(methods, FUN.VALUE = 0, function(method) {
      sum(method(sums)^2 * late$squares - 2 * method(sums) * late$products)
    }))
    sums <- Map(`+`, sums, late)
  }
  name <- names(methods)[[best]]
  damping <- methods[[best]](sums)
  if (!name %in% baseline_methods) {
    # Anomalies about a short series' own mean seem to fade faster than they do, by about this much (Nickell 1981).
    damping <- pmin(damping + (1 + damping) / length(rows), 1)
  }
  damping <- array(damping, c(nrow(sums$squares), frame_sizes(samples$x)))
  list(
    method = if (name %in% baseline_methods) name else "damped persistence",
    damping = if (is_tied) damping else damping[, , 1, 1, drop = FALSE]
  )
}

# The least-squares share of a correction, from each sample's sum of its products with the baseline's error, and of its
# squares. It is shrunk by its own uncertainty, which a jackknife over blocks of neighbouring samples gives.
trusted_share <- function(products, squares) {
  blocks <- ceiling(seq_along(products) / length(products) * min(length(products), 8))
  share <- sum(products) / sum(squares)
  without <- (sum(products) - rowsum(products, blocks)) / (sum(squares) - rowsum(squares, blocks))
  variance <- (length(without) - 1) * mean((without - mean(without))^2)
  if (isTRUE(share > 0 && is.finite(variance))) min(max(share - variance / share, 0), 1) else 0
}

# The baseline's scaled forecasts for a part, as take_part() gives it. Those of a regression have left its targets
# already.
damped_forecast <- function(part) {
  damping <- part$fit$data$baseline$damping
  if (is.null(damping)) {
    return(0)
  }
  x <- part$samples$x
  last <- scale_values(frame_at(x, x$sizes[["time"]]), x)
  last <- replace(last, is.na(last), 0)[, rep(1, nrow(damping)), , , , drop = FALSE]
  last * rep(rep_len(damping, prod(dim(last)[-1])), each = nrow(last))
}

# For each lead, how many times larger the baseline's RMSE is on all samples than on the `held_out` ones, and at least
# 1. Errors that were measured in a calm period understate those to come by as much.
calmness <- function(fit, samples, held_out) {
  mean_squares <- function(rows) {
    sums <- Reduce(init = 0, x = plan_parts(fit, samples, rows, is_random = FALSE), function(sums, task) {
      part <- take_part(fit, samples, task)
      errors <- scaled_targets(part$samples) - damped_forecast(part)
      sums + cbind(rowSums(colSums(errors^2, na.rm = TRUE)), rowSums(colSums(!is.na(errors))))
    })
    sums[, 1] / sums[, 2]
  }
  ratios <- sqrt(mean_squares(seq_len(samples$x$sizes[["sample"]]) - 1) / mean_squares(held_out))
  ifelse(is.finite(ratios) & ratios > 1, ratios, 1)
}

# The fit's baseline, with the trust that its errors on some rows support.
measure_trust <- function(fit, samples, rows, engine, call) {
  baseline <- fit$data$baseline
  leads <- length(baseline$trust)
  fit$data$baseline$trust[] <- 1
  sums <- fold_forecasts(fit, samples, rows, engine, call, function(sums, output, truth, part) {
    simple <- damped_forecast(part)
    error <- truth - simple
    correction <- c(take_along(output, 3, median_level(fit))) - simple + 0 * error
    each <- list(products = correction * error, squares = correction^2, errors = error^2)
    Map(function(new, old) rbind(old, rowSums(new, na.rm = TRUE, dims = 2)), each, sums %||% list(NULL))
  })
  trust <- vapply(seq_len(leads), function(lead) trusted_share(sums$products[, lead], sums$squares[, lead]), 0)
  saved <- sum(2 * trust * colSums(sums$products) - trust^2 * colSums(sums$squares))
  set_fields(baseline, trust = trust, gain = if (saved > 0) 1 - sqrt(max(1 - saved / sum(sums$errors), 0)) else 0)
}

# Below this share of the RMSE, a gain is not worth a word.
least_gain <- 0.005

baseline_line <- function(fit) {
  baseline <- fit$data$baseline
  if (is.null(baseline)) {
    NULL
  } else if (is.null(baseline$gain) && all(baseline$trust == 0)) {
    sprintf("The data are too few to test a network on, so the forecasts are those of %s.", baseline$method)
  } else if (is.null(baseline$gain)) {
    sprintf("The network corrects %s, and has not been tested on held-out samples.", baseline$method)
  } else if (baseline$gain < least_gain) {
    sprintf("The network adds nothing to %s on held-out samples, so the forecasts stay with that.", baseline$method)
  } else {
    sprintf(
      "The network lowers the RMSE of %s by %.0f%% on held-out samples.",
      baseline$method,
      max(100 * baseline$gain, 1)
    )
  }
}
