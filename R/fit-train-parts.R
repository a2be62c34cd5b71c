# Trains on a batch in parts: where the data stay in files, where the grid is cropped, and where workers share the work.
# A part is some samples, on a tile. Each is differentiated by a trainer of its own, and the gradients are summed in
# order.

# A grid with more cells than this is trained on in crops, which own a square of this side. Their margin is the
# network's reach, up to a quarter of that.
most_cells_uncropped <- 512^2
crop_side <- 256

is_cropped <- function(grid) {
  prod(grid) > most_cells_uncropped
}

# The cells around which crops are drawn, (place, 2), or NULL for a fit that is not cropped. All of them have had a
# target.
crop_places <- function(fit, never_seen) {
  grid <- dim(never_seen)[2:3]
  if (!fit$model$pooled && is_cropped(grid)) {
    seen <- which(colSums(!never_seen) > 0)
    arrayInd(seen[spread_over(length(seen), values_at_once)], grid)
  }
}

# The most cells that a part owns, (height, width).
part_grid <- function(fit, samples) {
  if (is.null(samples$places)) grid_sizes(samples$y) else pmin(grid_sizes(samples$y), crop_side)
}

# `draws` are three numbers from 0 to 1: they pick a place, and where in the crop it lies.
crop_at <- function(fit, samples, draws) {
  grid <- grid_sizes(samples$x)
  patch <- fit$model$patch
  place <- samples$places[floor(draws[[1]] * nrow(samples$places)) + 1, ]
  first <- pmax(pmin(place - floor(draws[2:3] * crop_side), grid - crop_side + 1), 1)
  reach <- network_reach(fit, samples$x$sizes[["time"]], fit$model$horizon)
  new_tile(fit, grid, first, pmin(first + crop_side - 1, grid), pmin(reach, ceiling(crop_side / 4 / patch) * patch))
}

# At least `count` tasks, if there are as many rows. Each is list(rows, at, tile), where `at` has its positions in
# `rows`. Unless it `is_random`, a row's crop is always the same, and those of neighbouring rows lie far apart.
plan_parts <- function(fit, samples, rows, is_random, count = 1) {
  if (!is.null(samples$places)) {
    return(lapply(seq_along(rows), function(i) {
      draws <- if (is_random) stats::runif(3) else ((rows[[i]] + 1) * sqrt(c(2, 3, 5))) %% 1
      list(rows = rows[[i]], at = i, tile = crop_at(fit, samples, draws))
    }))
  }
  values <- prod(frame_sizes(samples$x), samples$x$sizes[["time"]] + samples$y$sizes[["time"]])
  size <- min(ceiling(length(rows) / count), max(2 * values_per_read %/% values, 1))
  tile <- whole_tile(fit, grid_sizes(samples$x))
  lapply(runs_of(length(rows), size), function(at) list(rows = rows[at], at = at, tile = tile))
}

# list(fit, samples) for a task, in memory. The targets in its margin are NA.
take_part <- function(fit, samples, task) {
  tile <- task$tile
  crop <- function(view) if (!is.null(view)) crop_view(view, task$rows, output_tile(fit, tile))
  if (is.null(samples$both)) {
    own <- c(crop_inputs(samples, task$rows, tile), list(y = crop(samples$y)))
  } else {
    both <- crop(samples$both)
    window <- samples$x$sizes[["time"]]
    own <- list(
      x = with_values(samples$x, narrow_view(both, "time", 1, window)),
      known = lapply(samples$known, crop),
      y = with_values(samples$y, narrow_view(both, "time", window + 1, fit$model$horizon))
    )
  }
  own$weights <- crop(samples$weights)
  if (!is.null(samples$places)) {
    values <- view_values(own$y)
    values[, , , -tile$height$kept, ] <- NA
    values[, , , , -tile$width$kept] <- NA
    own$y <- with_values(own$y, new_view(values, all_dimensions))
  }
  list(fit = crop_network(fit, tile), samples = own)
}

# list(loss, weight, gradients): sums over a task's targets. It has the current `weights`, and `teaching` if it
# `learns`.
part_sums <- function(context, task, engine, call) {
  part <- take_part(set_fields(context$fit, weights = task$weights, optimizer = list()), context$samples, task)
  weight <- sum(row_weights(part$samples)) / values_per_target(part$fit)
  if (weight == 0) {
    return(list(loss = 0, weight = 0))
  }
  trainer <- with_native_errors(new_trainer(part$fit, part$samples, context$memory, engine, call), call)
  withr::defer(native_trainer_free(trainer))
  rows <- seq_along(task$rows) - 1
  in_pieces <- piece_runner(samples_at_once(part$fit, part$samples, part$fit$model$horizon, engine), call)
  loss <- in_pieces(function(piece) {
    if (task$learns) {
      native_trainer_differentiate(trainer, rows, piece, task$teaching, weight)
    } else {
      native_trainer_evaluate(trainer, rows, piece)
    }
  })
  list(loss = loss, weight = weight, gradients = if (task$learns) native_trainer_gradients(trainer))
}

# A learner has the `trainer` that holds the weights, and `sums(rows, learns, teaching)`. That gives c(loss, weight)
# over some rows, and if it `learns`, leaves their gradient in the trainer. Both last until `frame` exits.
local_learner <- function(fit, samples, memory, engine, call, frame = caller_env()) {
  sources <- c(samples[c("x", "y", "weights")], samples$known)
  is_whole <- is.null(samples$places) && !any(vapply(sources, is_lazy, TRUE)) && !has_workers()
  trainer <- with_native_errors(
    new_trainer(fit, if (is_whole) samples else list(known = list()), memory, engine, call),
    call
  )
  withr::defer(native_trainer_free(trainer), envir = frame)
  sums <- if (is_whole) {
    whole_batch_sums(trainer, fit, samples, engine, call)
  } else {
    team <- local_team("part_sums", list(fit = fit, samples = samples, memory = memory), engine, call, frame)
    parted_batch_sums(trainer, fit, samples, team)
  }
  list(trainer = trainer, sums = sums)
}

whole_batch_sums <- function(trainer, fit, samples, engine, call) {
  in_pieces <- piece_runner(samples_at_once(fit, samples, fit$model$horizon, engine), call)
  weights <- row_weights(samples) / values_per_target(fit)
  function(rows, learns, teaching = NULL) {
    weight <- sum(weights[rows + 1])
    loss <- if (weight > 0) {
      in_pieces(function(piece) {
        if (learns) {
          native_trainer_differentiate(trainer, rows, piece, teaching, weight)
        } else {
          native_trainer_evaluate(trainer, rows, piece)
        }
      })
    }
    c(loss = loss %||% 0, weight = weight)
  }
}

parted_batch_sums <- function(trainer, fit, samples, team) {
  function(rows, learns, teaching = NULL) {
    weights <- stats::setNames(native_trainer_weights(trainer), names(fit$weights))
    tasks <- lapply(plan_parts(fit, samples, rows, is_random = learns, count = max(worker_count(), 1)), function(task) {
      c(task, list(weights = weights, learns = learns, teaching = teaching[task$at, , , , , drop = FALSE]))
    })
    forget_blocks(samples$x)
    sums <- c(loss = 0, weight = 0)
    gradients <- list(0)
    for_each_result(team, tasks, function(result, task) {
      sums <<- sums + c(result$loss, result$weight)
      if (!is.null(result$gradients)) {
        gradients <<- Map(function(sum, own) sum + result$weight * own, gradients, result$gradients)
      }
    })
    if (learns && sums[["weight"]] > 0) {
      native_trainer_set_gradients(trainer, lapply(gradients, `/`, sums[["weight"]]))
    }
    sums
  }
}
