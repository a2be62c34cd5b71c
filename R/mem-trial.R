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

check_optimizer <- function(optimizer, model, call = caller_env()) {
  if (trainable_bytes(model$parameters) == 0) {
    abort_input(
      c(
        "{.arg model} must have a parameter to train, but has none.",
        i = "For inference, call {.code mem_estimate(training = FALSE)}."
      ),
      call = call
    )
  }
  check_choice(optimizer, names(optimizer_sizes), call = call)
}

# The memory that does not depend on the input.
fixed_sizes <- function(model, optimizer, call = caller_env(), training = TRUE) {
  sizes <- optimizer_sizes[[if (training) check_optimizer(optimizer, model, call) else "sgd"]]
  gradients <- training * trainable_bytes(model$parameters)
  c(
    parameters = tensor_bytes(c(model$parameters, model$buffers)),
    gradients = gradients,
    optimizer = sizes[["state"]] * gradients,
    # An update works on one parameter at a time, so a limit frees the temporaries of the others.
    least_update = sizes[["temporaries"]] * largest_trainable_bytes(model),
    update = sizes[["temporaries"]] * gradients
  )
}

largest_trainable_bytes <- function(model) {
  max(0, vapply(model$parameters, \(x) trainable_bytes(list(x)), 0))
}

trainable_bytes <- function(parameters) {
  tensor_bytes(Filter(function(parameter) parameter$requires_grad, parameters))
}

# The tensor whose device and type stand for the model's. One that trains comes first.
first_parameter <- function(model, call = caller_env()) {
  parameters <- model$parameters
  if (length(parameters) == 0) {
    abort_input("{.arg model} must have a parameter, but has none.", call = call)
  }
  parameters[[which.max(need_gradients(parameters))]]
}

# Until `frame` exits, the model can take steps that leave no trace: not in its gradients or buffers,
# not in the random streams, and not in the log. Returns the device that it is on, with its `limit`,
# which is lifted meanwhile, and the `room` that is left under that. Without `training`, a step is one
# call of the model, in eval() mode and with gradients off.
local_trials <- function(model, frame = caller_env(), call = frame, training = TRUE) {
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
  # The limit may just have been hit, and leave no room for even the smallest trial.
  # In main memory the system's own limit stays, as a trial that passed it would have R killed.
  most <- if (device$name == "cpu") stats$reserved + 0.9 * stats$free
  local_mem_manage(min(floor(most %||% Inf), Inf, na.rm = TRUE), device$name, reset = FALSE, .env = frame)
  if (stop_spilling(call) > 0) {
    abort_input(
      c(
        "A trial step cannot be measured while the tensors that have been spilled do not fit {device$name}.",
        i = "Remove the optimizer and the gradients, or move {.arg model} to the CPU."
      ),
      call = call
    )
  }
  saved <- save_side_effects(module_instances(list(model)))
  withr::defer(undo_side_effects(saved), envir = frame)
  withr::local_preserve_seed(frame)
  if (!training) {
    model$eval()
    torch::local_no_grad(frame)
    return(device)
  }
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

# `result` is what the objective has returned.
finish_step <- function(result) {
  force(result)
  if (is_grad_enabled()) {
    result$backward()
  }
}

# Bytes over the level before it: the step's peak, and what it leaves as garbage. A step in which R happened to
# collect reads too low, and is run again.
measure_step <- function(objective, batch, device, attempts = 3) {
  force(batch)
  collect_garbage(full = attempts < 3)
  base <- allocated_on(device)
  take_peak <- watch_peak(device$name)
  collected <- watch_collections()
  finish_step(objective(batch))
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
