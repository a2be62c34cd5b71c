# The steps between the data's units and the network's. Each is learned once, from the training part, and is kept in the
# fit's `data`. Fitting, forecasting, scoring and the module all go through these functions, on arrays or on tensors.
#
#   Step       In                                   Out
#   season     The climatology is taken out         It is added back
#   gaps       A cell keeps its last valid value
#   scaling    Each channel is standardised         It is undone, or a logit becomes a probability
#   regression An index loses its linear forecast   It is added back
#   bands                                           The quantiles are stretched
#   bounds                                          Forecasts are kept in range

# A view less its climatology. Its first frame is at position `start`.
remove_season <- function(view, climatology, period, start) {
  if (is.null(climatology)) {
    return(view)
  }
  force(period)
  positions <- start + seq_len(view$sizes[["time"]]) - 1
  if (is_lazy(view)) {
    return(change_lazily(view, function(block, times, rows, columns) {
      subtract_phases(block, climatology, season_phase(positions[times], period), rows, columns)
    }))
  }
  subtract_phases(view, climatology, season_phase(positions, period), TRUE, TRUE)
}

subtract_phases <- function(view, climatology, phases, rows, columns) {
  samples <- view$sizes[["sample"]]
  subtract <- function(frame, phase) {
    normal <- climatology[, rows, columns, phase]
    frame - if (samples > 1) rep(normal, each = samples) else c(normal)
  }
  view_of_frames(Map(subtract, frames_of(view), phases), view)
}

# From the network's output, (sample, lead, level, channel, height, width), to the data's units. `learned` has the
# `centre` and `scale` of the targets, the bands' `stretch`, and the `regression` and the `normal` values to add, which
# may be 0.
restore_forecast <- function(values, fit, learned) {
  on_tensors <- is_tensor(values)
  by_channel <- function(each) if (on_tensors) each else rep(each, each = prod(dim(values)[1:3]))
  values <- if (on_tensors) stretch_tensor(values, fit, learned$stretch) else stretch_array(values, fit)
  values <- switch(
    fit$loss,
    cross_entropy = if (on_tensors) values$sigmoid() else stats::plogis(values),
    categorical = exp(values),
    (values + learned$regression) * by_channel(learned$scale) + by_channel(learned$centre)
  )
  keep_within(values + learned$normal, fit$data$bounds, prod(dim(values)[1:3]))
}

# `bounds` is (2, channel), or NULL. In an array, `each` values in a row have one channel.
keep_within <- function(values, bounds, each) {
  if (is.null(bounds)) {
    return(values)
  }
  if (is_tensor(values)) {
    side <- function(i) traceable_tensor(bounds[i, ], values$device, values$dtype)$view(c(-1, 1, 1))
    return(values$maximum(side(1))$minimum(side(2)))
  }
  pmin(
    pmax(values, rep_len(rep(bounds[1, ], each = each), length(values))),
    rep_len(rep(bounds[2, ], each = each), length(values))
  )
}

check_bounds <- function(bounds, call) {
  if (!is.null(bounds) && !(is.numeric(bounds) && length(bounds) == 2 && isTRUE(bounds[[1]] < bounds[[2]]))) {
    abort_input("{.arg bounds} must be {.code c(lower, upper)}, in rising order, not {describe(bounds)}.", call = call)
  }
  bounds
}

# (2, channel), or NULL for none. Without `given` bounds, a channel that is never negative and often near zero, as rain
# is, stays at zero or above.
describe_bounds <- function(given, view, range, call) {
  if (!is.null(given) && (min(range) < given[[1]] || max(range) > given[[2]])) {
    abort_input("The targets must lie within {.arg bounds}, but run from {min(range)} to {max(range)}.", call = call)
  }
  bounds <- matrix(as.double(given %||% c(-Inf, Inf)), 2, ncol(range))
  for (channel in which(is.null(given) & range[1, ] >= 0 & range[2, ] > range[1, ])) {
    own <- middle_strip(narrow_view(view, "channel", channel, 1))
    times <- spread_over(view$sizes[["time"]], min(50, max(values_per_read %/% prod(own$sizes[-2]), 8)))
    values <- stats::na.omit(unlist(lapply(times, frame_at, view = own)))
    if (isTRUE(mean(values <= 0.05 * stats::sd(values)) >= 0.01)) {
      bounds[1, channel] <- 0
    }
  }
  if (any(is.finite(bounds))) bounds
}
