# The live peak of a step, from trials under the meter of src/core/memory/live_meter.h.
#
# The peak is the highest of a step's moments, and short trials may peak at another moment than the real input: at
# the loss, say, and not in attention. One curve through their peaks would be far off. So the moments whose request
# grows with the square of the length get a parabola of their own, and the others a line. Likewise a small trial may
# peak at the gradient of a large weight, and then the moments of the largest activations get a line of their own.

# list(dim, is_image, at), where `at(shape, spill, recomputes)` gives c(peak, garbage, activations, live). The
# ConvLSTMs whose `memory` is among `recomputes` then recompute. Each variant is measured when first asked for.
trial_step_model <- function(model, example, objective, along, device, call) {
  trials <- plan_trials(model, example, objective, along, device, call)
  steps <- run_trials(trials, function(size, ...) trials$step_at(size))
  variants <- new.env(parent = emptyenv())
  at <- function(shape, spill = FALSE, recomputes = NULL, ...) {
    switched <- Filter(function(convlstm) convlstm$memory %in% recomputes, convlstms_in(model))
    live <- rlang::env_cache(variants, paste(isFALSE(spill), length(switched)), {
      live_model(trials, objective, device, spill, switched)
    })
    c(apply(steps, 2, extrapolate, trials, shape, curved = !trials$is_image), live(shape))
  }
  list(dim = trials$dim, is_image = trials$is_image, at = at)
}

convlstms_in <- function(model) {
  Filter(function(instance) inherits(instance, stack_classes), module_instances(list(model)))
}

# A function of the input's shape that gives c(activations, live).
live_model <- function(trials, objective, device, spill, convlstms) {
  for (convlstm in convlstms) {
    rlang::local_bindings(memory = "recompute", .env = convlstm)
  }
  is_main <- trials$sizes[, 1] == trials$sizes[1, 1]
  requests <- run_trials(trials, function(size, ...) list(list_requests(objective, trials$batch_at(size), device)))
  marks <- if (sum(is_main) > 1) mark_squares(requests[is_main], trials$sizes[is_main, 2])
  has_squares <- any(unlist(marks))
  if (!has_squares) {
    marks <- mark_largest_growing(requests, trials$sizes[, 1] * trials$sizes[, 2])
  }
  if (!isFALSE(spill)) {
    suppressWarnings(
      local_mem_manage(device = device$name, reset = FALSE, spill = spill),
      classes = "torchmem_warning_spill"
    )
  }
  is_curved <- has_squares || !trials$is_image
  values <- run_trials(trials, function(size, row) {
    # Only a parabola goes through the shortest trial.
    if (row == 1 && sum(is_main) > 1 && !is_curved) {
      return(c(activations = NA, live = NA, marked = NA))
    }
    meter_step(objective, trials$batch_at(size), device, !isFALSE(spill), marks[row][[1]])
  })
  excess <- values[, "live"] - values[, "activations"]
  function(shape) {
    activations <- extrapolate(values[, "activations"], trials, shape, is_curved)
    live <- activations + max(extrapolate(excess, trials, shape), 0)
    if (has_squares) {
      constant <- min(batch_constant(values[, "live"], trials), values[is_main, "marked"])
      live <- max(live, extrapolate(values[, "marked"], trials, shape, curved = TRUE, constant))
    } else if (!is.null(marks)) {
      live <- max(live, extrapolate(values[, "marked"], trials, shape))
    }
    c(activations = activations, live = live)
  }
}

# Runs `code` under the meter, and returns list(peaks, requests). With peaks of Inf it only lists the requests.
metered <- function(code, device, peaks = c(Inf, Inf), marked = NULL) {
  native_start_meter(device$name, peaks, as.logical(marked))
  on.exit(native_stop_meter())
  force(code)
  native_stop_meter()
}

# The sizes of a step's requests, as list(forward, backward).
list_requests <- function(objective, batch, device) {
  force(batch)
  collect_garbage(full = FALSE)
  result <- NULL
  forward <- metered(result <- objective(batch), device)
  list(forward = forward$requests, backward = metered(finish_step(result), device)$requests)
}

# For each of three trials, which of its requests grow with the square of the length. Where the trials do not
# make the same requests, only the largest can be followed.
mark_squares <- function(requests, lengths) {
  is_square <- function(sizes) {
    growth <- function(i) log(sizes[[i + 1]] / sizes[[i]], lengths[[i + 1]] / lengths[[i]])
    (pmin(growth(1), growth(2)) > 1.6) %in% TRUE
  }
  passes <- lapply(c(forward = "forward", backward = "backward"), function(pass) {
    sizes <- lapply(requests, `[[`, pass)
    if (length(unique(lengths(sizes))) == 1) {
      return(rep(list(is_square(sizes)), 3))
    }
    largest <- lapply(sizes, max, 0)
    Map(function(sizes, most) sizes == most & is_square(largest), sizes, largest)
  })
  lapply(1:3, function(trial) lapply(passes, `[[`, trial))
}

# For each trial, which of its requests are near the largest that grows with the input, or NULL where that dwarfs
# the others. `inputs` are the sizes of the trials' inputs.
mark_largest_growing <- function(requests, inputs) {
  sizes <- lapply(requests, unlist)
  own <- sizes[[which.max(inputs)]]
  largest <- max(setdiff(own, sizes[[which.min(inputs)]]), 0) * inputs / max(inputs)
  if (min(largest) > 0 && max(own) > max(largest)) {
    is_near <- function(sizes, largest) abs(sizes / largest - 1) < 0.2
    Map(function(passes, largest) lapply(passes, is_near, largest), requests, largest)
  }
}

# Bytes over the level before the step: what forward leaves for backward, the live peak, and the live peak at the
# marked requests.
meter_step <- function(objective, batch, device, spills, marks) {
  force(batch)
  collect_garbage(full = TRUE)
  if (spills) {
    native_spill_all(device$name)
  }
  base <- allocated_on(device)
  peaks <- c(base, base)
  activations <- base
  result <- NULL
  forward <- function() metered(result <<- objective(batch), device, peaks, marks$forward)$peaks
  backward <- function() metered(finish_step(result), device, peaks, marks$backward)$peaks
  if (spills || !is_grad_enabled()) {
    peaks <- forward()
    peaks <- backward()
  } else {
    # Forward sets a record with each activation, and each costs a full collection. So backward goes first.
    result <- objective(batch)
    collect_garbage(full = TRUE)
    activations <- allocated_on(device)
    peaks <- backward()
    peaks <- forward()
  }
  c(activations = activations, live = max(peaks[[1]], activations), marked = peaks[[2]]) - base
}
