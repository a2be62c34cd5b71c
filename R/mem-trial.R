# One training step on example input, run only to be measured.

# Values that each optimizer keeps for every weight, and that R torch's makes and drops in a step.
optimizer_sizes <- list(
  adam = c(state = 2, temporaries = 2),
  adamw = c(state = 2, temporaries = 2),
  rmsprop = c(state = 1, temporaries = 1),
  adagrad = c(state = 1, temporaries = 1),
  momentum = c(state = 1, temporaries = 0),
  sgd = c(state = 0, temporaries = 0)
)

# The memory that does not depend on the input.
fixed_sizes <- function(model, optimizer, call = caller_env()) {
  sizes <- optimizer_sizes[[check_choice(optimizer, names(optimizer_sizes), call = call)]]
  gradients <- trainable_bytes(model$parameters)
  c(
    parameters = tensor_bytes(c(model$parameters, model$buffers)),
    gradients = gradients,
    optimizer = sizes[["state"]] * gradients,
    # An update works on one parameter at a time, so a limit frees the temporaries of the others.
    least_update = sizes[["temporaries"]] *
      max(0, vapply(model$parameters, \(x) trainable_bytes(list(x)), 0)),
    update = sizes[["temporaries"]] * gradients
  )
}

trainable_bytes <- function(parameters) {
  tensor_bytes(Filter(function(parameter) parameter$requires_grad, parameters))
}

first_parameter <- function(model, call = caller_env()) {
  parameters <- Filter(function(parameter) parameter$requires_grad, model$parameters)
  if (length(parameters) == 0) {
    abort_input("{.arg model} must have a parameter to train, but has none.", call = call)
  }
  parameters[[1]]
}

# Until `frame` exits, the model can take steps that leave no trace: not in its gradients or buffers,
# not in the random streams, and not in the log. Returns the device that it is on, with its `limit`,
# which is lifted meanwhile, and the `room` that is left under that.
local_trials <- function(model, frame = caller_env(), call = frame) {
  device <- find_device(first_parameter(model, call)$device, call)
  if (!device$exact) {
    abort_build(
      c(
        "A trial step cannot be measured on {device$name}, where this build's figures are only sampled.",
        i = "{.fn mem_estimate} of a plain {.fn nn_convlstm} needs none.",
        i = "See {.run torchmem::torchmem_sitrep()}."
      ),
      call = call
    )
  }
  native_set_aside(TRUE)
  withr::defer(native_set_aside(FALSE), envir = frame)
  rlang::local_bindings(in_trial = TRUE, .env = the, .frame = frame)
  collect_garbage(full = TRUE)
  stats <- as.list(native_stats(device$name))
  device$limit <- stats$limit
  device$room <- min(stats$limit, stats$reserved + stats$free, na.rm = TRUE) - stats$allocated
  if (is.list(the$spill)) {
    local_mem_manage(spill = FALSE, .env = frame)
  }
  # The limit may just have been hit, and leave no room for even the smallest trial.
  if (is.finite(stats$limit)) {
    local_mem_manage(Inf, device$name, reset = FALSE, .env = frame)
  }
  saved <- save_side_effects(module_instances(list(model)))
  withr::defer(undo_side_effects(saved), envir = frame)
  withr::local_preserve_seed(frame)
  torch::local_enable_grad(frame)

  parameters <- Filter(function(parameter) parameter$requires_grad, model$parameters)
  gradients <- lapply(parameters, function(parameter) parameter$grad)
  withr::defer(
    Map(function(parameter, gradient) parameter$set_grad_(gradient), parameters, gradients),
    envir = frame
  )
  # As from the second step on, when backward adds to gradients that exist.
  lapply(parameters, function(parameter) parameter$set_grad_(torch::torch_zeros_like(parameter)$detach()))
  device
}

allocated_on <- function(device) {
  native_stats(device$name)[["allocated"]]
}

# Bytes over the level before it: the step's peak, and what it leaves as garbage. A
# step in which R happened to collect reads too low, and is run again.
measure_step <- function(objective, batch, device, attempts = 3) {
  force(batch)
  collect_garbage(full = TRUE)
  base <- allocated_on(device)
  take_peak <- watch_peak(device$name)
  collected <- watch_collections()
  objective(batch)$backward()
  sizes <- c(peak = take_peak(), garbage = allocated_on(device)) - base
  if (!collected() || attempts == 1) {
    return(sizes)
  }
  pmax(sizes, measure_step(objective, batch, device, attempts - 1))
}

# What the forward pass keeps for backward, and the peak of a step that has no garbage.
measure_live <- function(objective, batch, device) {
  force(batch)
  collect_garbage(full = TRUE)
  base <- allocated_on(device)
  loss <- objective(batch)
  collect_garbage(full = TRUE)
  activations <- allocated_on(device)
  take_peak <- watch_peak(device$name)
  loss$backward()
  c(activations = activations, live = take_peak()) - base
}

# Runs a step with `room` bytes over what is live. Returns whether it fitted, and then its peak;
# or else what it needed at the request that was refused.
probe_step <- function(objective, batch, device, room) {
  collect_garbage(full = TRUE)
  native_release(device$name)
  stats <- as.list(native_stats(device$name))
  local_mem_manage(stats$reserved + room, device$name, reset = FALSE)
  take_peak <- watch_peak(device$name)
  outcome <- or_out_of_memory(objective(batch)$backward())
  if (!inherits(outcome, "error")) {
    return(list(fits = TRUE, bytes = take_peak() - stats$allocated))
  }
  refusal <- read_message(conditionMessage(outcome))
  # The message rounds to a hundredth of its unit. On the CPU the limit is a bound too.
  needed <- refusal$allocated + refusal$requested
  needed <- needed - 0.01 * 1024^floor(log(needed, 1024)) - stats$allocated
  list(fits = FALSE, bytes = if (device$name == "cpu") max(needed, room, na.rm = TRUE) else needed)
}

# How closely least_room() looks.
room_tolerance <- 0.01

# The least room in which a step runs, when a limit has all its garbage collected. Most often that is the
# peak of its backward pass, which measure_live() knows to the byte. Extrapolation multiplies the error of a
# search, so that peak is tried first.
least_room <- function(probe, activations, live, peak) {
  above <- live * (1 + room_tolerance)
  below <- live * (1 - room_tolerance)
  if (!probe(above)$fits) {
    search_room(probe, live, max(above, peak))
  } else if (below > activations && probe(below)$fits) {
    search_room(probe, activations, below)
  } else {
    live
  }
}

# The most that a step is known to need. Each refusal says what was needed, so the search ends in a few steps.
search_room <- function(probe, low, high) {
  needed <- low
  for (turn in 1:12) {
    if (high - low <= 2 * room_tolerance * high) {
      break
    }
    # Every other turn tries whether the last refusal was the highest.
    room <- if (turn %% 2 == 0) low * (1 + room_tolerance) else (low + high) / 2
    outcome <- probe(room)
    if (outcome$fits) {
      high <- min(room, outcome$bytes)
    } else {
      needed <- max(needed, outcome$bytes, na.rm = TRUE)
      low <- max(room, needed)
    }
  }
  # Not `low`: a GPU's limit also counts the unused part of its segments, which does not grow with the batch.
  needed
}

# The level under which the manager holds a loop whose live peak is `live`.
managed_goal <- function(live) 1.15 * live + 48 * 2^20

# The parts of a managed loop's peak. `step` is c(peak, garbage, activations, live).
peak_parts <- function(fixed, input, step, device) {
  held <- c(fixed[c("parameters", "gradients", "optimizer")], input = input)
  live <- max(step[["live"]], step[["peak"]] - step[["garbage"]], fixed[["least_update"]])
  uncollected <- max(step[["peak"]], step[["garbage"]] + fixed[["update"]])
  peak <- min(managed_goal(sum(held) + live) - sum(held), uncollected)
  activations <- min(step[["activations"]], peak)
  c(held, activations = activations, temporaries = peak - activations)
}

# The least limit under which the loop runs. Arithmetic may leave `least` out.
least_limit <- function(fixed, input, step) {
  least <- if ("least" %in% names(step)) max(step[c("least", "activations")]) else step[["peak"]]
  sum(fixed[c("parameters", "gradients", "optimizer")]) + input + max(least, fixed[["least_update"]])
}
