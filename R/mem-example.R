# The user's example of a batch, at any size, and the loss on it.

# list(shape, is_float, bytes(shape), make(shape)). `make` gives list(arguments, target), with the
# first tensor resized to `shape`, and the others wherever their sizes follow its own.
new_example <- function(input, model, target = NULL, call = caller_env()) {
  weight <- first_parameter(model, call)
  is_shape <- is.numeric(input) && is.null(dim(input))
  arguments <- split_tensors(if (is_tensor(input)) list(input) else input)
  first <- if (is_shape) weight else first_samples(arguments$tensors, input, call)
  own <- as.double(if (is_shape) check_counts(input, call = call) else first$shape)
  targets <- split_target(target, own[[1]], call)
  resized <- function(tensor, shape) resize_like(tensor$shape, own, shape)
  remade <- function(parts, shape) {
    parts$rebuild(lapply(parts$tensors, function(tensor) {
      recycle_tensor(tensor$detach(), resized(tensor, shape))
    }))
  }
  list(
    shape = own,
    is_float = first$is_floating_point(),
    bytes = function(shape) {
      bytes <- function(tensor) prod(resized(tensor, shape)) * tensor$element_size()
      is_shape *
        prod(shape) *
        weight$element_size() +
        sum(vapply(c(arguments$tensors, targets$tensors), bytes, 0))
    },
    make = function(shape) {
      list(
        arguments = if (is_shape) {
          list(torch::torch_rand(shape, dtype = weight$dtype, device = weight$device))
        } else {
          remade(arguments, shape)
        },
        target = remade(targets, shape)
      )
    }
  )
}

# The sizes of a tensor that goes with an input of shape `from`, when that becomes `to`. An image's sides are
# counted from the end, as a mask has no channels.
resize_like <- function(sizes, from, to) {
  for (dim in which(from != to)) {
    from_end <- dim + length(sizes) - length(from)
    places <- c(if (dim > 2 && from_end > 1) from_end, dim)
    place <- places[which(sizes[places] == from[[dim]])]
    sizes[utils::head(place, 1)] <- to[[dim]]
  }
  sizes
}

first_samples <- function(tensors, input, call) {
  if (length(tensors) == 0 || tensors[[1]]$dim() == 0 || tensors[[1]]$numel() == 0) {
    abort_input(
      "{.arg input} must be a shape, a tensor with samples, or a list of tensors, not {describe(input)}.",
      call = call
    )
  }
  tensors[[1]]
}

split_target <- function(target, batch, call) {
  parts <- split_tensors(target)
  if (!is.null(target) && length(parts$tensors) == 0) {
    abort_input("{.arg target} must be a tensor, or a list of tensors, not {describe(target)}.", call = call)
  }
  if (!is.null(target) && !isTRUE(parts$tensors[[1]]$shape[1] == batch)) {
    abort_input(
      "{.arg target} must start with the batch of {batch}, not have shape {shape_text(parts$tensors[[1]]$shape)}.",
      call = call
    )
  }
  parts
}

recycle_tensor <- function(tensor, sizes) {
  for (dim in which(sizes != tensor$shape)) {
    index <- torch::torch_tensor(rep_len(seq_len(tensor$size(dim)), sizes[[dim]]), device = tensor$device)
    tensor <- tensor$index_select(dim, index)
  }
  tensor
}

default_loss <- function(model) {
  function(output, ...) {
    scored <- if (inherits(model, stack_classes) && is.list(output)) utils::tail(output[[2]], 1) else output
    scored <- split_tensors(scored)$tensors[[1]]
    torch::nnf_mse_loss(scored, scored$detach())
  }
}

# A function of what an example makes, which returns the loss. Inference needs none.
new_objective <- function(model, loss, example, call = caller_env(), training = TRUE) {
  force(call)
  loss <- check_function(loss %||% if (training) default_loss(model) else function(...) NULL, "loss", call)
  takes_two <- length(setdiff(names(formals(args(loss))), "...")) > 1
  # Through a name, as R would keep the tensors of a constructed call in any traceback.
  run_model <- function(...) model(...)
  function(batch) {
    arguments <- batch$arguments
    output <- do.call(run_model, arguments, quote = TRUE)
    second <- batch$target %||% if (takes_two) (if (length(arguments) == 1) arguments[[1]] else arguments)
    value <- withCallingHandlers(
      if (is.null(second)) loss(output) else loss(output, second),
      error = function(error) explain_failed_loss(error, batch, example, call)
    )
    if (training && (!is_tensor(value) || value$numel() != 1 || !value$requires_grad)) {
      abort_input(
        "{.arg loss} must return a tensor of one element that requires a gradient, not {describe(value)}.",
        call = call
      )
    }
    value
  }
}

explain_failed_loss <- function(error, batch, example, call) {
  shape <- split_tensors(batch$arguments)$tensors[[1]]$shape
  if (is.null(batch$target) && any(shape != example$shape) && !is_out_of_memory(error)) {
    abort_input(
      c(
        "{.arg loss} failed in a trial step on input of shape {shape_text(shape)}.",
        i = "Labels must be cut along with the input: pass them as {.arg target}, with a loss such as
             {.code function(output, target) nnf_cross_entropy(output, target)}.",
        x = "{sub('\\n.*', '', conditionMessage(error))}"
      ),
      call = call
    )
  }
}
