# The weights of the loss, and the loss that a constant forecast would have.

# A view of the weights that is shaped like that of `targets`, or NULL for equal weights.
read_loss_weights <- function(weights, x, targets, call = caller_env()) {
  view <- targets$view
  if (is.null(weights) || (rlang::is_bare_numeric(weights, 1) && isTRUE(weights > 0))) {
    return(NULL)
  }
  if (if (is.function(weights)) !is.null(targets$classes) else isTRUE(targets$is_index)) {
    abort_input(
      "{.arg weights} for classes must be those of their cells, and for an index a function of its values.",
      call = call
    )
  }
  if (is.function(weights)) {
    view <- weigh_values(view, weights, call)
  } else if (identical(weights, "area")) {
    if (!isTRUE(x$grid$lonlat & x$grid$rectilinear)) {
      abort_input(
        '{.code weights = "area"} needs a raster in longitude and latitude, with a latitude for each row, as {.arg x}.',
        call = call
      )
    }
    view <- repeat_view(new_view(cospi(x$grid$y / 180), "height"), view$sizes[-4])
  } else {
    view <- weights_view(weights, x, targets, call)
  }
  range <- if (is_lazy(view)) range(measure_range(view)) else range(replace(view$data, is.na(view$data), 0))
  if (range[[1]] < 0 || range[[2]] == 0 || range[[2]] == Inf) {
    abort_input(
      "{.arg weights} must be finite, not negative and not all 0, but range from {range[[1]]} to {range[[2]]}.",
      call = call
    )
  }
  relative_weights(view, range[[2]])
}

# Only their ratios matter, and float32 must hold their sum.
relative_weights <- function(view, largest) {
  force(largest)
  if (is_lazy(view)) {
    return(change_lazily(view, function(block, ...) relative_weights(block, largest)))
  }
  set_fields(view, data = replace(view$data, is.na(view$data), 0) / largest)
}

# The view of what a user's function makes of each value.
weigh_values <- function(view, weigh, call) {
  if (!is_lazy(view)) {
    values <- weigh(view$data)
    if (!(is.numeric(values) || is.logical(values)) || length(values) != length(view$data)) {
      abort_input(
        "{.arg weights} must return a number for each of the {length(view$data)} values, not {describe(values)}.",
        call = call
      )
    }
    return(set_fields(view, data = as.double(values)))
  }
  weights_of <- function(values) weigh_values(new_view(values, "time"), weigh, call)$data
  some <- sort(frame_at(middle_strip(view), 1))
  low <- seq_len(ceiling(length(some) / 2))
  if (!isTRUE(all.equal(weights_of(some)[low], weights_of(some[low])))) {
    abort_input("{.arg weights} must weigh each value by itself, since the data are read in blocks.", call = call)
  }
  lazily_weighed(view, weigh)
}

lazily_weighed <- function(view, weigh) {
  force(weigh)
  change_lazily(view, function(block, ...) weigh_values(block, weigh, NULL))
}

# A grid of weights, or one for each target.
weights_view <- function(weights, x, targets, call) {
  sizes <- targets$view$sizes
  if (!is_raster(weights) && length(dim(weights)) > 2) {
    return(read_beside(weights, x, list(targets$layout), sizes, "weights", call)$view)
  }
  field <- read_fields(weights, x, "weights", call)
  if (nrow(field) != 1) {
    abort_input("{.arg weights} must have one layer, not {nrow(field)}.", call = call)
  }
  repeat_view(new_view(field, all_dimensions[3:5]), sizes[1:3])
}

# Folds `combine(result, y, weights)` over the scaled targets of some rows. Both are (value, channel), and
# a missing target is 0, with no weight.
fold_targets <- function(samples, rows, combine, result = NULL) {
  views <- c(list(samples$y), if (!is.null(samples$weights)) list(samples$weights))
  by_channel <- function(values) matrix(aperm(values, c(1, 2, 4, 5, 3)), ncol = dim(values)[[3]])
  fold_strips(samples$y, result = result, function(result, strip) {
    fold_rows(lapply(views, narrow_to_strip, strip), rows, result = result, function(result, values) {
      y <- by_channel(scale_values(values[[1]], samples$y))
      missing <- is.na(y)
      y[missing] <- 0
      combine(result, y, (!missing) * if (length(values) > 1) by_channel(values[[2]]) else 1)
    })
  })
}

# The channels of the classes make one target together.
values_per_target <- function(fit) {
  if (is.null(fit$data$classes)) 1 else fit_outputs(fit)
}

# The total weight of each row's targets.
row_weights <- function(samples) {
  sizes <- samples$y$sizes
  if (is.null(samples$weights) && !may_have_na(samples$y)) {
    return(rep(prod(sizes[-1]), sizes[["sample"]]))
  }
  views <- c(list(samples$y), if (!is.null(samples$weights)) list(samples$weights))
  fold_strips(samples$y, result = 0, function(totals, strip) {
    totals + fold_rows(lapply(views, narrow_to_strip, strip), seq_len(sizes[["sample"]]) - 1, function(own, values) {
      weights <- (if (length(values) > 1) values[[2]] else 1) * !is.na(values[[1]])
      c(own, rowSums(weights))
    })
  })
}

# The output with the least loss over the training targets, (level, channel). Quantiles come from a
# sample of them.
best_constant <- function(fit, samples, rows) {
  if (fit$loss == "mse" || gives_probabilities(fit$loss)) {
    sums <- fold_targets(samples, rows, result = 0, function(sums, y, weights) {
      sums + rbind(colSums(y * weights), colSums(weights))
    })
    means <- ifelse(sums[2, ] > 0, sums[1, ] / sums[2, ], 0)
    rates <- pmin(pmax(means, 1e-6), 1 - 1e-6)
    return(rbind(switch(fit$loss, mse = means, cross_entropy = stats::qlogis(rates), categorical = log(rates))))
  }
  share <- values_at_once / (length(rows) * prod(samples$y$sizes[-1]))
  drawn <- fold_targets(samples, rows, result = list(), function(drawn, y, weights) {
    chosen <- spread_over(nrow(y), ceiling(share * nrow(y)))
    list(
      y = rbind(drawn$y, y[chosen, , drop = FALSE]),
      weights = rbind(drawn$weights, weights[chosen, , drop = FALSE])
    )
  })
  levels <- fit_levels(fit)
  quantiles <- lapply(seq_len(ncol(drawn$y)), function(channel) {
    order <- order(drawn$y[, channel])
    below <- cumsum(drawn$weights[order, channel])
    drawn$y[order, channel][findInterval(levels * below[[length(below)]], below, left.open = TRUE) + 1]
  })
  matrix(unlist(quantiles), length(levels))
}

constant_loss <- function(fit, samples, rows, constant) {
  levels <- fit_levels(fit)
  sums <- fold_targets(samples, rows, result = 0, function(sums, y, weights) {
    by_level <- vapply(seq_along(levels), FUN.VALUE = 0, function(i) {
      sum(weights * native_point_losses(fit$loss, rep(constant[i, ], each = nrow(y)), y, levels[[i]]))
    })
    sums + c(mean(by_level), sum(weights))
  })
  sums[[1]] / sums[[2]] * values_per_target(fit)
}

# A sentence if the fit's loss is within 1% of a constant forecast's, or above it, and else NULL.
constant_verdict <- function(fit) {
  constant <- if (is.null(fit$data$baseline)) fit$constant_loss
  own <- kept_losses(fit)[names(constant)]
  worse <- which(own > 0.99 * constant & constant > 0)
  if (length(worse) > 0) {
    sprintf(
      "The fit is no better than %s: its %s is %.3g, against %.3g.",
      if (is.null(fit$data$season$x)) "a constant" else "climatology",
      sub("_", " ", names(constant)[[worse[[1]]]]),
      own[[worse[[1]]]],
      constant[[worse[[1]]]]
    )
  }
}
