# The baseline of an index: a ridge regression on every cell of the window. Its weights are
# (lead, output, time, channel, height, width), between scaled values. There are more cells than samples, so it is solved
# through the samples' inner products.

most_regression_rows <- 1000

# For each lead and output, cross-validation picks a penalty, and how much less each earlier frame counts.
ridge_penalties <- 10^seq(-3, 4, by = 0.5)
frame_discounts <- c(0, 0.5, 1)

# The scaled inputs of a source, (sample, value), in which a missing one is the centre.
regressors <- function(x) {
  values <- scale_values(view_values(x), x)
  matrix(replace(values, is.na(values), 0), nrow(values))
}

# The dual coefficients with the least error on blocks of neighbouring samples that are left out, and that error.
best_ridge <- function(products, y) {
  blocks <- split(seq_along(y), ceiling(seq_along(y) / length(y) * 8))
  parts <- eigen(products, symmetric = TRUE)
  tried <- lapply(ridge_penalties, function(penalty) {
    root <- parts$vectors * rep((pmax(parts$values, 0) + penalty)^-0.5, each = length(y))
    dual <- drop(root %*% crossprod(root, y))
    left_out <- lapply(blocks, function(block) solve(tcrossprod(root[block, , drop = FALSE]), dual[block]))
    list(dual = dual, error = sum(unlist(left_out)^2))
  })
  tried[[which.min(vapply(tried, `[[`, 0, "error"))]]
}

learn_regression <- function(samples, rows) {
  rows <- utils::tail(rows, most_regression_rows)
  x <- narrow_view(samples$x, "sample", rows[[1]] + 1, length(rows))
  y <- narrow_view(samples$y, "sample", rows[[1]] + 1, length(rows))
  targets <- matrix(scale_values(view_values(y), y), length(rows))
  times <- seq_len(x$sizes[["time"]])
  # Applies `use` to the regressors of one frame, a column of the grid at a time.
  by_column <- function(time, use) {
    frame <- narrow_view(x, "time", time, 1)
    lapply(seq_len(x$sizes[["width"]]), function(column) use(narrow_view(frame, "width", column, 1)))
  }
  products <- lapply(times, function(time) {
    Reduce(function(sum, view) sum + tcrossprod(regressors(view)), by_column(time, identity), 0)
  })
  spread <- max(mean(diag(products[[1]])), 1e-12)

  # For each target, the share of each frame and the coefficient of each sample.
  solutions <- lapply(seq_len(ncol(targets)), function(target) {
    known <- which(!is.na(targets[, target]))
    if (length(known) == 0) {
      return(matrix(0, length(rows), length(times)))
    }
    tried <- lapply(frame_discounts, function(discount) {
      shares <- prop.table(discount^rev(times - 1)) / spread
      joint <- Reduce(`+`, Map(`*`, products, shares))
      c(best_ridge(joint[known, known, drop = FALSE], targets[known, target]), list(shares = shares))
    })
    best <- tried[[which.min(vapply(tried, `[[`, 0, "error"))]]
    outer(replace(double(length(rows)), known, best$dual), best$shares)
  })
  weights <- lapply(times, function(time) {
    duals <- vapply(solutions, function(solution) solution[, time], double(length(rows)))
    by_column(time, function(view) crossprod(duals, regressors(view)))
  })
  aperm(array(unlist(weights), unname(c(y$sizes[2:3], x$sizes[c(3:5, 2)]))), c(1, 2, 6, 3:5))
}

# The regression's scaled forecast, (sample, lead, 1, output, 1, 1), from a source or a tensor of scaled inputs. It is 0 past
# the leads that it knows, and for a fit that has none.
regression_forecast <- function(weights, x, leads, call) {
  if (is.null(weights)) {
    return(0)
  }
  sizes <- dim(weights)
  steps <- if (is_tensor(x)) x$size(2) else x$sizes[["time"]]
  if (steps < sizes[[3]]) {
    abort_input("{.arg x} must have at least the fit's window of {sizes[[3]]} steps, not {steps}.", call = call)
  }
  first <- steps - sizes[[3]] + 1
  if (is_tensor(x)) {
    known <- torch::torch_einsum("stchw,lotchw->slo", list(x$narrow(2, first, sizes[[3]])$nan_to_num(0), weights))
    return(torch::nnf_pad(known, c(0, 0, 0, leads - sizes[[1]]))$reshape(c(-1, leads, 1, sizes[[2]], 1, 1)))
  }
  x <- narrow_view(x, "time", first, sizes[[3]])
  weights <- matrix(weights, prod(sizes[1:2]))
  known <- lapply(runs_of(x$sizes[["sample"]], max(values_at_once %/% ncol(weights), 1)), function(run) {
    tcrossprod(weights, regressors(narrow_view(x, "sample", run[[1]], length(run))))
  })
  values <- array(0, c(max(leads, sizes[[1]]), sizes[[2]], x$sizes[["sample"]]))
  values[seq_len(sizes[[1]]), , ] <- unlist(known)
  array(aperm(values[seq_len(leads), , , drop = FALSE], c(3, 1, 2)), c(x$sizes[["sample"]], leads, 1, sizes[[2]], 1, 1))
}

# The samples with what the regression leaves of their targets, which is what the network learns.
without_regression <- function(samples, fit) {
  weights <- fit$data$baseline$regression
  if (!is.null(weights)) {
    rest <- scale_values(view_values(samples$y), samples$y) - c(regression_forecast(weights, samples$x, fit$model$horizon))
    samples$y <- new_source(new_view(rest, all_dimensions))
  }
  samples
}
