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

# list(shape, bytes(shape), make(shape)) for the user's example. `make` gives the model's arguments
# with the first tensor resized to `shape`, and the others wherever their sizes follow its own.
new_example <- function(input, model, call = caller_env()) {
  weight <- first_parameter(model, call)
  if (is.numeric(input) && is.null(dim(input))) {
    return(list(
      shape = as.double(check_counts(input, call = call)),
      is_float = TRUE,
      bytes = function(shape) prod(shape) * weight$element_size(),
      make = function(shape) list(torch::torch_rand(shape, dtype = weight$dtype, device = weight$device))
    ))
  }
  parts <- split_tensors(if (is_tensor(input)) list(input) else input)
  if (length(parts$tensors) == 0 || parts$tensors[[1]]$dim() == 0 || parts$tensors[[1]]$numel() == 0) {
    abort_input(
      "{.arg input} must be a shape, a tensor with samples, or a list of tensors, not {describe(input)}.",
      call = call
    )
  }
  own <- as.double(parts$tensors[[1]]$shape)
  resized <- function(tensor, shape) {
    sizes <- tensor$shape
    dims <- which(sizes == own[seq_along(sizes)])
    replace(sizes, dims, shape[dims])
  }
  list(
    shape = own,
    is_float = parts$tensors[[1]]$is_floating_point(),
    bytes = function(shape) {
      sum(vapply(parts$tensors, function(tensor) prod(resized(tensor, shape)) * tensor$element_size(), 0))
    },
    make = function(shape) {
      parts$rebuild(lapply(parts$tensors, function(tensor) {
        recycle_tensor(tensor$detach(), resized(tensor, shape))
      }))
    }
  )
}

recycle_tensor <- function(tensor, sizes) {
  for (dim in which(sizes != tensor$shape)) {
    index <- torch::torch_tensor(rep_len(seq_len(tensor$size(dim)), sizes[[dim]]), device = tensor$device)
    tensor <- tensor$index_select(dim, index)
  }
  tensor
}

default_loss <- function(model) {
  function(output) {
    scored <- if (inherits(model, "nn_convlstm")) utils::tail(output[[2]], 1) else output
    scored <- split_tensors(scored)$tensors[[1]]
    torch::nnf_mse_loss(scored, scored$detach())
  }
}

# A function of the model's arguments that returns the loss.
new_objective <- function(model, loss, call = caller_env()) {
  loss <- check_function(loss %||% default_loss(model), "loss", call)
  takes_input <- length(setdiff(names(formals(args(loss))), "...")) > 1
  function(arguments) {
    output <- do.call(model, arguments)
    value <- if (takes_input) {
      loss(output, if (length(arguments) == 1) arguments[[1]] else arguments)
    } else {
      loss(output)
    }
    if (!is_tensor(value) || value$numel() != 1 || !value$requires_grad) {
      abort_input(
        "{.arg loss} must return a tensor of one element that requires a gradient, not {describe(value)}.",
        call = call
      )
    }
    value
  }
}

# Until `frame` exits, the model can take steps that leave no trace: not in its gradients or buffers,
# not in the random streams, and not in the log. Returns the device that it is on.
local_trials <- function(model, frame = caller_env()) {
  device <- find_device(first_parameter(model, frame)$device, frame)
  if (!device$exact) {
    abort_build(
      c(
        "Measuring a step needs torchmem's own allocator, which this build lacks on {device$name}.",
        i = "See {.run torchmem::torchmem_sitrep()}."
      ),
      call = frame
    )
  }
  native_set_aside(TRUE)
  withr::defer(native_set_aside(FALSE), envir = frame)
  local_side_effects(model, frame)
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

# Bytes over the level before it: the step's peak, what it leaves as garbage, and, if asked, the
# activations that its forward pass keeps. A step in which R happened to collect reads too low, and
# is run again.
measure_step <- function(objective, arguments, device, activations = FALSE, attempts = 3) {
  force(arguments)
  collect_garbage(full = TRUE)
  base <- allocated_on(device)
  take_peak <- watch_peak(device$name)
  collected <- watch_collections()
  loss <- objective(arguments)
  if (activations) {
    collect_garbage(full = TRUE)
    return(allocated_on(device) - base)
  }
  loss$backward()
  sizes <- c(peak = take_peak(), garbage = allocated_on(device)) - base
  if (!collected() || attempts == 1) {
    return(sizes)
  }
  rm(loss)
  pmax(sizes, measure_step(objective, arguments, device, attempts = attempts - 1))
}

# The garbage that a managed loop lets stand before it collects, on top of one step's peak.
carried_garbage <- function(step, update, least) {
  level <- most <- 0
  for (i in 1:16) {
    most <- max(most, level)
    level <- level + step[["garbage"]]
    level <- update + if (level < least) level else 0
    most <- max(most, level - step[["peak"]])
    level <- if (level < least) level else 0
  }
  most
}

# The parts of a managed loop's peak. `step` is c(peak, garbage, activations).
peak_parts <- function(fixed, input, step, least) {
  peak <- step[["peak"]] + carried_garbage(step, fixed[["update"]], least)
  activations <- min(step[["activations"]], peak)
  c(
    fixed[c("parameters", "gradients", "optimizer")],
    input = input,
    activations = activations,
    temporaries = peak - activations
  )
}
