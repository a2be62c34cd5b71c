# Forecasts some samples at a time, on one tile at a time.

# A task takes about this much memory on a CPU and on a GPU, or a quarter of what is left if that is less.
task_bytes <- c(cpu = 48, other = 512) * 2^20

# The cells of all samples that one task may have.
cells_per_task <- function(fit, span, engine) {
  stats <- device_stats(engine$device)
  left <- min(
    as.double(stats$limit) - as.double(stats$allocated),
    as.double(stats$free) + as.double(stats$cached),
    na.rm = TRUE
  )
  budget <- min(task_bytes[[if (engine$device$name == "cpu") "cpu" else "other"]], left / 4)
  # R holds several copies of the inputs and of the forecasts.
  values <- 4 * span$window * fit_inputs(fit) + 8 * span$horizon * length(fit_levels(fit)) * fit_outputs(fit)
  max(budget / (8 * values + patch_bytes(fit, span$window) / fit$model$patch^2), 1)
}

# How to forecast the samples of a span of `x`, whose first frame is at position `start`. It has the `sizes` of all
# forecasts, (sample, lead, level, channel, height, width), and `tasks`, each list(rows, tile). A tile keeps `overlap`
# cells beyond its own.
plan_forecasts <- function(fit, x, future, span, start, engine, overlap = 0, call = caller_env()) {
  data <- fit$data
  grid <- grid_sizes(x$view)
  anomalies <- remove_season(if (is_series(x)) as_lazy(x$view) else x$view, data$season$x, data$season$period, start)
  gaps <- list(any = may_have_na(x$view), empty = if (!needs_y(fit)) data$never_seen)
  samples <- input_samples(fit, window_views(anomalies, data, gaps, span), future, span, start)
  cells <- cells_per_task(fit, span, engine)
  tiles <- if (fit$model$pooled) {
    list(whole_tile(fit, grid))
  } else {
    cover_grid(fit, grid, network_reach(fit, span$window, span$horizon), cells, overlap)
  }
  at_once <- min(max(cells %/% prod(grid), 1), ceiling(span$count / max(worker_count(), 1)))
  runs <- runs_of(span$count, at_once)
  context <- list(fit = fit, samples = samples, horizon = span$horizon, first = start + span$first - 1)
  context$is_blind <- if (gaps$any) is_blind(samples$x)
  list(
    context = context,
    engine = engine,
    call = call,
    sizes = c(span$count, span$horizon, length(fit_levels(fit)), fit_outputs(fit), output_grid(fit, grid)),
    tasks = unlist(lapply(tiles, function(tile) lapply(runs, function(run) list(rows = run - 1, tile = tile))), FALSE)
  )
}

# Calls `visit(values, task)` for each task of a plan, in order. An index's tile has its one cell.
for_each_forecast <- function(plan, visit) {
  team <- local_team("forecast_tile", plan$context, plan$engine, plan$call, is_alone = length(plan$tasks) == 1)
  bar <- cli::cli_progress_bar("Forecasting", total = length(plan$tasks))
  fit <- plan$context$fit
  for_each_result(team, plan$tasks, function(values, task) {
    visit(values, set_fields(task, tile = output_tile(fit, task$tile)))
    cli::cli_progress_update(id = bar)
    if (length(plan$tasks) > 1) {
      forget_blocks(plan$context$samples$x)
    }
  })
}

output_tile <- function(fit, tile) {
  point <- tile_axis(1, 1, 1, halo = 0, patch = 1, is_circular = FALSE)
  if (fit$model$pooled) list(height = point, width = point) else tile
}

# A copy of some samples of a view, on the cells that a tile keeps.
kept_values <- function(view, rows, tile) {
  for (axis in names(tile)) {
    view <- narrow_view(view, axis, tile[[axis]]$at[[1]], length(tile[[axis]]$at))
  }
  view_values(take_samples(view, rows))
}

# (sample, lead, level, channel, height, width) on a tile's kept cells, in the data's units. The `context` has the
# `fit`, its `samples`, the `horizon`, the position of the `first` frame of the first sample, and perhaps which
# `is_blind`.
forecast_tile <- function(context, task, engine, call) {
  fit <- context$fit
  data <- fit$data
  horizon <- context$horizon
  inputs <- crop_inputs(context$samples, task$rows, task$tile)
  window <- inputs$x$sizes[["time"]]
  tile <- output_tile(fit, task$tile)
  kept <- lapply(tile, `[[`, "kept")
  values <- take_along(run_network(crop_network(fit, task$tile), inputs, horizon, engine, call), 5:6, kept)
  sizes <- dim(values)

  normal <- if (!is.null(data$season$x)) {
    targets <- context$first + window + outer(task$rows, seq_len(horizon) - 1, "+")
    c(climatology_at(target_climatology(data$season), rep(targets, sizes[[3]]), data$season$period, tile))
  }
  terms <- context$samples$terms[task$rows + 1, , drop = FALSE]
  regression <- regression_forecast(data$baseline$regression, inputs$x, terms, horizon, call)
  if (is.array(regression)) {
    regression <- take_along(regression, 3, rep(1, sizes[[3]]))
  }
  values <- restore_forecast(values, fit, c(data$y_scaling, list(normal = normal %||% 0, regression = regression)))

  if (anyNA(values)) {
    values[is.nan(values)] <- NA
  }
  if (!is.null(data$never_seen)) {
    values[rep(data$never_seen[, tile$height$at, tile$width$at], each = prod(sizes[1:3]))] <- NA
  }
  values[context$is_blind[task$rows + 1], , , , , ] <- NA
  if (data$is_whole && !fit$model$pooled) {
    # Gaps have been filled, so these cells have no value at all.
    last <- aperm(take_along(frame_at(inputs$x, window), 4:5, kept), c(1, 2, 4, 5, 3))
    is_empty <- array(rowSums(!is.na(last), dims = 4) == 0, dim(last)[1:4])
    values[is_empty[, rep(1, prod(sizes[2:4])), , ]] <- NA
  }
  values[rep(withheld_bands(fit, horizon), each = sizes[[1]])] <- NA
  values
}

# Whether each sample's input frames are all missing. It stops reading once all have had a value.
is_blind <- function(view) {
  fold_strips(view, result = TRUE, function(blind, strip) {
    if (!any(blind)) {
      return(blind)
    }
    all <- seq_len(view$sizes[["sample"]]) - 1
    blind &
      fold_rows(list(narrow_to_strip(view, strip)), all, function(own, values) {
        c(own, rowSums(!is.na(values[[1]])) == 0)
      })
  })
}
