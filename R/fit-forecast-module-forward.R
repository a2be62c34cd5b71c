# The forward pass of as_nn_module()'s module: from the data's units, through the rollout in C++, and back.

forecaster_forward <- function(self, x, ..., horizon = NULL, future = NULL, start = NULL) {
  call <- quote(module())
  check_no_dots(..., call = call)
  fit <- module_description(self)
  check_module_input(x, fit, call)
  leads <- check_horizon(horizon, fit, call)
  # The mask of missing cells is used only on what is fed back.
  maps <- fit_maps(if (leads > 1) fit else list(data = set_fields(fit$data, never_seen = NULL)))
  check_maps_suit(maps, x$shape[4:5], call)
  check_patch_suits(fit$model$patch, self$convlstm$cell_list[[1]]$circular, x$shape[4:5], call)
  window <- x$size(2)
  positions <- module_positions(fit, start, x$size(1), window + leads, call)
  in_season <- function(climatology, steps) {
    if (is.null(climatology)) {
      return(0)
    }
    if (is.null(positions)) {
      return(climatology$permute(c(4, 1, 2, 3))$unsqueeze(1))
    }
    phases <- as.integer(season_phase(c(t(positions[, steps, drop = FALSE])), fit$data$season$period))
    chosen <- climatology$permute(c(4, 1, 2, 3))$index_select(1, traceable_tensor(phases, x$device))
    chosen$reshape(c(x$size(1), length(steps), climatology$shape[1:3]))
  }

  anomalies <- x - in_season(self$x_climatology, seq_len(window))
  filled <- if (!is.null(fit$data$gaps)) lapply(fill_gaps(anomalies$unbind(2)), torch::torch_stack, 2)
  scaled <- ((filled$frames %||% anomalies) - self$x_centre) / self$x_scale
  known <- c(
    module_known(self, fit, scaled, leads, future, positions, call),
    if (marks_gaps(fit$data)) filled["staleness"]
  )
  normal <- in_season(self$y_climatology %||% self$x_climatology, window + seq_len(leads))
  terms <- regression_terms(fit$data, positions[, window] %||% rep(NA, x$size(1)))
  out <- restore_forecast(
    module_roll_out(self, fit, scaled, known, leads, call),
    fit,
    list(
      centre = self$y_centre,
      scale = self$y_scale,
      stretch = self$stretch,
      regression = regression_forecast(self$regression, scaled, terms, leads, call),
      normal = if (is_tensor(normal)) normal$unsqueeze(3) else 0
    )
  )
  withheld <- withheld_bands(fit, leads)
  if (any(withheld)) {
    out <- out$masked_fill(traceable_tensor(withheld, x$device)$reshape(c(leads, -1, 1, 1, 1)), NaN)
  }
  out <- out$permute(c(1, 2, 4, 5, 6, 3))$squeeze(6)
  if (is.null(horizon) && leads == 1) out$squeeze(2) else out
}

# From scaled inputs to the scaled output, (sample, lead, level, channel, height, width).
module_roll_out <- function(module, fit, x, known, leads, call) {
  need_fit_engine("A forecaster", call)
  last <- rlang::env() # nolint: object_usage_linter.
  read <- function(steps, continues) {
    last$states <- module$convlstm(steps, if (continues) last$states)[[2]]
    h <- unlist(utils::tail(last$states, 1))[[1]]
    if (is.null(module$head)) h else module$head(h)
  }
  rollout <- new_rollout(
    fit,
    list(centre = module$x_centre, scale = module$x_scale),
    list(centre = module$y_centre, scale = module$y_scale),
    list(damping = module$damping, trust = module$trust),
    function(values) if (leads > 1) traceable_tensor(values, x$device)
  )
  with_native_errors(native_roll_out(rollout, read, x, as.list(known), leads), call)
}

check_module_input <- function(x, fit, call) {
  check_tensor(x, call = call)
  if (x$dim() != 5 || x$size(3) != fit_inputs(fit) || any(x$shape == 0)) {
    abort_input(
      paste(
        "{.arg x} must be (batch, time, channel, height, width), with {fit_inputs(fit)} channel{?s},",
        "not {shape_text(x$shape)}."
      ),
      call = call
    )
  }
}

# The position of each step of each sample, (batch, step), or NULL without a season.
module_positions <- function(fit, start, batch, steps, call) {
  if (!has_cycle(fit$data)) {
    if (!is.null(start)) {
      check_start(start, FALSE, call)
    }
    return(NULL)
  }
  if (!length(start) %in% c(1, batch)) {
    abort_input(
      "The fit has a {.arg season}, so {.arg start} must have one position, or one for each of the {batch} sample{?s}.",
      call = call
    )
  }
  outer(rep_len(check_counts(start, call = call), batch), seq_len(steps) - 1, "+")
}

# As known_sources(), from tensors.
module_known <- function(module, fit, x, leads, future, positions, call) {
  batch <- x$size(1)
  steps <- x$size(2) + leads - 1
  uniform <- function(values) {
    values <- array(values, c(batch, steps, length(values) / batch / steps, 1, 1))
    traceable_tensor(values, x$device, x$dtype)
  }
  c(
    if (!is.null(module$static)) list(module$static$expand(c(batch, steps, module$static$shape))),
    module_future(module, fit, future, c(batch, steps + 1, x$shape[4:5]), call),
    if (!is.null(positions)) list(uniform(season_waves(c(positions[, -1]), fit$data$season$period))),
    if (fit$model$horizon > 1) list(uniform(rep(as.double(seq_len(steps) > x$size(2)), each = batch)))
  )
}

# `sizes` are (batch, time, height, width).
module_future <- function(module, fit, future, sizes, call) {
  inputs <- fit$data$future
  future <- order_future(as_parts(future, "future", call), inputs, call)
  lapply(seq_along(inputs), function(i) {
    tensor <- check_tensor(future[[i]], names(future)[[i]], call)
    expected <- c(sizes[1:2], length(inputs[[i]]$centre), if (!inputs[[i]]$uniform) sizes[3:4])
    if (!identical(as.double(c(tensor$shape, if (tensor$dim() == 2) 1)), as.double(expected))) {
      abort_input(
        "{.arg {names(future)[[i]]}} must have shape {shape_text(expected)}, not {shape_text(tensor$shape)}.",
        call = call
      )
    }
    tensor <- tensor$reshape(c(expected, 1, 1)[1:5])$narrow(2, 2, sizes[[2]] - 1)
    (tensor - module[[paste0("future_", i, "_centre")]]) / module[[paste0("future_", i, "_scale")]]
  })
}
