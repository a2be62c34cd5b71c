# The arithmetic of the scores. Each is made of sums of terms, which have a value for each target. Arrays here are
# (origin, lead, channel, height, width).

# For the fit and each baseline, what `total` makes of each of its terms. `case` is from for_each_case(). Only
# the tile's own cells count.
method_terms <- function(fit, case, how, tile, total) {
  sizes <- dim(case$forecast)[-3]
  levels <- lapply(seq_along(fit_levels(fit)), function(i) array(take_along(case$forecast, 3, i), sizes))
  median <- levels[[median_level(fit)]]
  truth <- array(replace(c(case$truth), is.na(median), NA), sizes)
  has_classes <- !is.null(fit$data$classes)
  scored <- if (has_classes) take_along(truth, 3, 1) else truth
  cells <- ifelse(outer(tile$height$own, tile$width$own, "&"), how$weights[tile$height$at, tile$width$at] %||% 1, NA)
  weight <- rep(cells, each = prod(dim(scored)[1:3])) + 0 * scored
  terms_of <- function(forecast, quantiles = NULL) {
    terms <- if (has_classes) {
      class_terms(forecast, truth)
    } else {
      point_terms(forecast, truth, case$baselines$climatology, how, fit$loss == "cross_entropy")
    }
    if (length(levels) > 1) {
      terms <- c(
        terms,
        if (is.null(quantiles)) list(crps = terms$absolute) else band_terms(quantiles, fit_levels(fit), truth)
      )
    }
    c(lapply(terms, function(term) total(weight * term)), list(count = total(!is.na(weight))))
  }
  c(list(convlstm = terms_of(median, levels)), lapply(case$baselines, function(values) terms_of(array(values, sizes))))
}

# The channels of the classes become one.
class_terms <- function(forecast, truth) {
  squares <- rowSums(aperm((forecast - truth)^2, c(1, 2, 4, 5, 3)), dims = 4)
  list(weight = 1, squares = c(squares), right = likeliest_class(forecast) == likeliest_class(truth))
}

point_terms <- function(forecast, truth, normal, how, is_probability) {
  error <- forecast - truth
  terms <- list(weight = 1, squares = error^2, absolute = abs(error), error = error)
  if (!is.null(normal)) {
    terms$anomaly_products <- (forecast - normal) * (truth - normal)
    terms$forecast_squares <- (forecast - normal)^2
    terms$truth_squares <- (truth - normal)^2
  }
  if (is_probability) {
    terms$right <- (forecast >= 0.5) == (truth >= 0.5)
  }
  for (threshold in how$thresholds) {
    events <- lapply(list(forecast + 0 * truth, truth), `>=`, threshold)
    fractions <- lapply(events, neighbourhood_means, how$neighbourhood)
    terms[paste0(c("hits_", "events_", "unlike_", "fractions_"), threshold)] <- list(
      events[[1]] & events[[2]],
      events[[1]] | events[[2]],
      (fractions[[1]] - fractions[[2]])^2,
      fractions[[1]]^2 + fractions[[2]]^2
    )
  }
  terms
}

# Each quantile stands for the probabilities that are nearest to its level. The CRPS of such a distribution is twice the
# weighted sum of the pinball losses at the middles of those ranges.
band_terms <- function(quantiles, levels, truth) {
  edges <- c(0, (levels[-1] + levels[-length(levels)]) / 2, 1)
  losses <- Map(
    function(quantile, mass, upper) 2 * mass * native_point_losses("pinball", quantile, truth, upper - mass / 2),
    quantiles,
    diff(edges),
    edges[-1]
  )
  lowest <- quantiles[[1]]
  list(
    crps = Reduce(`+`, losses),
    banded = !is.na(lowest),
    inside = (truth >= lowest) * (truth <= quantiles[[length(levels)]])
  )
}

# The mean of the values that are not missing in the square around each cell, as far as it lies on the grid.
neighbourhood_means <- function(values, side) {
  along_last <- function(values) {
    size <- dim(values)[[5]]
    sums <- 0
    for (shift in seq(-min(side %/% 2, size), min(side %/% 2, size))) {
      near <- seq_len(size) + shift
      is_inside <- near >= 1 & near <= size
      sums <- sums + take_along(values, 5, ifelse(is_inside, near, 1)) * rep(is_inside, each = length(values) / size)
    }
    aperm(sums, c(1:3, 5, 4))
  }
  box_sums <- function(values) along_last(along_last(values))
  box_sums(replace(values, is.na(values), 0)) / box_sums(!is.na(values))
}

share_of <- function(above, below) {
  if (!is.null(above)) ifelse(below > 0, above / below, NA_real_)
}

scores_from_terms <- function(sums) {
  mean_of <- function(name) share_of(sums[[name]], sums$weight)
  scores <- if (is.null(sums$absolute)) list() else list(rmse = sqrt(mean_of("squares")), mae = mean_of("absolute"))
  thresholds <- sub("hits_", "", grep("^hits_", names(sums), value = TRUE), fixed = TRUE)
  ratio_at <- function(threshold, above, below) {
    share_of(sums[[paste0(above, threshold)]], sums[[paste0(below, threshold)]])
  }
  for (threshold in thresholds) {
    scores[[paste0("csi_", threshold)]] <- ratio_at(threshold, "hits_", "events_")
  }
  scores$coverage <- share_of(sums$inside, sums$banded)
  scores$crps <- share_of(sums$crps, sums$banded %||% sums$weight)
  for (threshold in thresholds) {
    scores[[paste0("fss_", threshold)]] <- 1 - ratio_at(threshold, "unlike_", "fractions_")
  }
  scores$bias <- mean_of("error")
  scores$acc <- share_of(sums$anomaly_products, sqrt(sums$forecast_squares * sums$truth_squares))
  scores$accuracy <- mean_of("right")
  scores$brier <- if (!is.null(sums$right)) mean_of("squares")
  c(scores, sums["count"])
}

# From each method's sums of squared errors, the fit's first.
skill_of <- function(squares) {
  1 - sqrt(share_of(squares[[1]], do.call(pmin, unname(squares[-1]))))
}

# list(low, high), from those sums by origin. Neighbouring origins err alike, so it draws blocks of them, which wrap
# around and are at least as long as the horizon. There is none with fewer than four blocks.
skill_interval <- function(squares, horizon) {
  origins <- nrow(squares[[1]])
  block <- max(horizon, ceiling(origins^(1 / 3)))
  if (origins < 4 * block) {
    return(list(NA_real_, NA_real_))
  }
  draw <- function() {
    starts <- sample.int(origins, ceiling(origins / block), replace = TRUE)
    tabulate((outer(seq_len(block), starts, "+") %% origins + 1)[seq_len(origins)], origins)
  }
  times_drawn <- withr::with_seed(1, t(replicate(1000, draw())))
  skills <- skill_of(lapply(squares, function(each) times_drawn %*% each))
  lapply(c(0.05, 0.95), function(level) apply(skills, 2, stats::quantile, level, na.rm = TRUE, names = FALSE))
}
