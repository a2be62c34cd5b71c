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

is_missing <- function(values) {
  if (is_tensor(values)) values$isnan() else is.na(values)
}

# `yes` has the shape of `no`.
where <- function(condition, yes, no) {
  if (is_tensor(no)) torch::torch_where(condition, yes, no) else replace(no, condition, yes[condition])
}

# `data$gaps` is "filled", "marked" where the network is also told of them, or NULL in a fit of format 1 or 2, whose
# missing values count as the centre.
marks_gaps <- function(data) {
  identical(data$gaps, "marked")
}

# Whether some cell is missing in some frames but not in all.
has_gaps <- function(view) {
  if (!anyNA(view$data)) {
    return(FALSE)
  }
  missing <- Reduce(`+`, lapply(frames_of(view), is.na))
  any(missing > 0 & missing < view$sizes[["time"]])
}

# A list of frames in which each cell keeps its last valid value, and the `staleness` of each: 0 for a value of that
# time, 1/2 for one step old, 3/4 for two, and 1 before the first.
fill_gaps <- function(frames) {
  staleness <- frames
  for (time in seq_along(frames)) {
    missing <- is_missing(frames[[time]])
    weight <- if (is_tensor(missing)) missing$to(dtype = frames[[time]]$dtype) else as.double(missing)
    staleness[[time]] <- if (time == 1) weight else weight * (1 + staleness[[time - 1]]) / 2
    if (time > 1) {
      frames[[time]] <- where(missing, frames[[time - 1]], frames[[time]])
    }
  }
  list(frames = frames, staleness = staleness)
}

# A view less its climatology. Its first frame is at position `start`.
remove_season <- function(view, climatology, period, start) {
  if (is.null(climatology)) {
    return(view)
  }
  dim(climatology) <- c(prod(frame_sizes(view)), floor(period))
  phases <- season_phase(start + seq_len(view$sizes[["time"]]) - 1, period)
  samples <- view$sizes[["sample"]]
  view_of_frames(
    Map(function(frame, phase) frame - rep(climatology[, phase], each = samples), frames_of(view), phases),
    view
  )
}

# list(x, staleness): views of the anomalies with their gaps filled, and of what the network is told of that, if
# anything.
fill_view <- function(anomalies, data) {
  if (is.null(data$gaps) || !anyNA(anomalies$data)) {
    fresh <- if (marks_gaps(data)) repeat_view(new_view(0, "time"), anomalies$sizes)
    return(list(x = anomalies, staleness = fresh))
  }
  filled <- fill_gaps(frames_of(anomalies))
  list(
    x = view_of_frames(filled$frames, anomalies),
    staleness = if (marks_gaps(data)) view_of_frames(filled$staleness, anomalies)
  )
}

# The latest frame, up to `first`, from which on every cell that can have a value has had one by `first`.
first_needed <- function(view, first, data) {
  if (is.null(data$gaps) || !anyNA(view$data)) {
    return(first)
  }
  same_cells <- length(data$never_seen) == prod(view$sizes[-2])
  unknown <- if (same_cells) !c(data$never_seen) else TRUE
  while (first > 1 && any(unknown <- unknown & is.na(frame_at(view, first)))) {
    first <- first - 1
  }
  first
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
    side <- function(i) torch::torch_tensor(bounds[i, ], dtype = values$dtype, device = values$device)$view(c(-1, 1, 1))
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
    own <- narrow_view(view, "channel", channel, 1)
    values <- stats::na.omit(unlist(lapply(spread_over(view$sizes[["time"]], 50), frame_at, view = own)))
    if (isTRUE(mean(values <= 0.05 * stats::sd(values)) >= 0.01)) {
      bounds[1, channel] <- 0
    }
  }
  if (any(is.finite(bounds))) bounds
}
