# The baseline of an index: a ridge regression on every cell of the window, whose weights may follow the season. They
# are (lead, output, term, time, channel, height, width), between scaled values. There are more cells than samples, so
# it is solved through the samples' inner products.

most_regression_rows <- 1000

# Regressions differ in how much less each earlier frame counts, and in whether the season does. For each lead and
# output, cross-validation picks the penalty of each, and they are averaged by its errors. That is steadier than picking
# one.
ridge_penalties <- 10^seq(-3, 4, by = 0.5)
frame_discounts <- c(0, 0.5, 1)

# What multiplies each set of weights, (sample, term), for windows that end at these positions.
regression_terms <- function(data, positions) {
  cbind(rep(1, length(positions)), if (has_cycle(data)) season_waves(positions, data$season$period))
}

# The scaled inputs of a source, (sample, value), in which a missing one is the centre.
regressors <- function(x, values = view_values(x)) {
  values <- scale_values(values, x)
  matrix(replace(values, is.na(values), 0), nrow(values))
}

# For each column of `y`, the coefficients of the samples under the penalty with the least `error` on blocks of
# neighbouring samples that are left out.
best_ridge <- function(products, y) {
  blocks <- split(seq_len(nrow(y)), ceiling(seq_len(nrow(y)) / nrow(y) * 8))
  parts <- eigen(products, symmetric = TRUE)
  best <- list(dual = 0 * y, error = rep(Inf, ncol(y)))
  for (penalty in ridge_penalties) {
    root <- parts$vectors * rep((pmax(parts$values, 0) + penalty)^-0.5, each = nrow(y))
    dual <- root %*% crossprod(root, y)
    left_out <- lapply(blocks, function(at) solve(tcrossprod(root[at, , drop = FALSE]), dual[at, , drop = FALSE]))
    error <- colSums(do.call(rbind, left_out)^2)
    best$dual[, error < best$error] <- dual[, error < best$error]
    best$error <- pmin(best$error, error)
  }
  best
}

# The coefficients of the samples, (sample, target, term, time), for targets that are all known. `products` has the
# inner products of each frame.
average_ridges <- function(products, terms, targets) {
  spread <- max(mean(diag(products[[1]])), 1e-12)
  sum <- total <- 0
  for (count in unique(c(1, ncol(terms)))) {
    own <- terms * (col(terms) <= count)
    for (discount in frame_discounts) {
      shares <- prop.table(discount^(rev(seq_along(products)) - 1)) / spread
      found <- best_ridge(Reduce(`+`, Map(`*`, products, shares)) * tcrossprod(own), targets)
      weight <- pmax(found$error, 1e-12)^-2
      dual <- found$dual * rep(weight, each = nrow(targets))
      sum <- sum + outer(c(dual) * own[c(row(dual)), , drop = FALSE], shares)
      total <- total + weight
    }
  }
  sum / rep(total, each = nrow(targets))
}

# The same for any targets. Those that are missing in the same samples are solved together.
best_coefficients <- function(products, terms, targets) {
  coefficients <- array(0, c(dim(targets), ncol(terms), length(products)))
  groups <- split(seq_len(ncol(targets)), apply(is.na(targets), 2, function(missing) toString(which(missing))))
  for (group in Filter(function(group) !all(is.na(targets[, group])), groups)) {
    known <- which(!is.na(targets[, group[[1]]]))
    coefficients[known, group, , ] <- average_ridges(
      lapply(products, function(each) each[known, known, drop = FALSE]),
      terms[known, , drop = FALSE],
      targets[known, group, drop = FALSE]
    )
  }
  coefficients
}

learn_regression <- function(samples, rows) {
  rows <- utils::tail(rows, most_regression_rows)
  x <- narrow_view(samples$x, "sample", rows[[1]] + 1, length(rows))
  y <- narrow_view(samples$y, "sample", rows[[1]] + 1, length(rows))
  times <- seq_len(x$sizes[["time"]])
  # A frame is read one column of the grid at a time.
  columns_of <- function(time) {
    lapply(
      seq_len(x$sizes[["width"]]),
      narrow_view,
      view = narrow_view(x, "time", time, 1),
      dimension = "width",
      count = 1
    )
  }
  products <- lapply(times, function(time) {
    Reduce(function(sum, column) sum + tcrossprod(regressors(column)), columns_of(time), 0)
  })
  targets <- matrix(scale_values(view_values(y), y), length(rows))
  coefficients <- best_coefficients(products, samples$terms[rows + 1, , drop = FALSE], targets)
  weights <- lapply(times, function(time) {
    own <- matrix(coefficients[, , , time], length(rows))
    lapply(columns_of(time), function(column) crossprod(own, regressors(column)))
  })
  aperm(array(unlist(weights), unname(c(y$sizes[2:3], ncol(samples$terms), x$sizes[c(3:5, 2)]))), c(1:3, 7, 4:6))
}

# The regression's scaled forecast, (sample, lead, 1, output, 1, 1), from a source or a tensor of scaled inputs. It is 0
# past the leads that it knows, and for a fit that has none.
regression_forecast <- function(weights, x, terms, leads, call) {
  if (is.null(weights)) {
    return(0)
  }
  sizes <- dim(weights)
  steps <- if (is_tensor(x)) x$size(2) else x$sizes[["time"]]
  if (steps < sizes[[4]]) {
    abort_input("{.arg x} must have at least the fit's window of {sizes[[4]]} steps, not {steps}.", call = call)
  }
  first <- steps - sizes[[4]] + 1
  shape <- c(nrow(terms), leads, 1, sizes[[2]], 1, 1)
  if (is_tensor(x)) {
    terms <- traceable_tensor(terms, x$device, x$dtype)
    factors <- list(x$narrow(2, first, sizes[[4]])$nan_to_num(0), weights, terms)
    known <- torch::torch_einsum("stchw,loktchw,sk->slo", factors)
    return(torch::nnf_pad(known, c(0, 0, 0, leads - sizes[[1]]))$reshape(shape))
  }
  x <- narrow_view(x, "time", first, sizes[[4]])
  weights <- matrix(weights, prod(sizes[1:3]))
  by_term <- fold_rows(list(x), seq_len(nrow(terms)) - 1, function(all, values) {
    rbind(all, tcrossprod(regressors(x, values[[1]]), weights))
  })
  values <- array(0, c(nrow(terms), max(leads, sizes[[1]]), sizes[[2]]))
  by_term <- array(by_term, c(nrow(terms), sizes[1:3]))
  values[, seq_len(sizes[[1]]), ] <- rowSums(sweep(by_term, c(1, 4), terms, "*"), dims = 3)
  array(values[, seq_len(leads), ], shape)
}

# The samples with what the regression leaves of their targets, which is what the network learns.
without_regression <- function(samples, fit) {
  weights <- fit$data$baseline$regression
  if (!is.null(weights)) {
    linear <- regression_forecast(weights, samples$x, samples$terms, fit$model$horizon)
    samples$y <- new_source(new_view(scale_values(view_values(samples$y), samples$y) - c(linear), all_dimensions))
  }
  samples
}
