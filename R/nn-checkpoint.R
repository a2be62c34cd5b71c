#' Recompute a module's activations instead of keeping them
#'
#' Activation checkpointing. The result computes what `module` does, but keeps only
#' its inputs for the backward pass, and runs forward again there. Wrap each block
#' of a deep model, and the activations of one block exist at a time, for about a
#' third more arithmetic and a minor garbage collection a block.
#'
#' Outputs, gradients, second derivatives and state-dict keys are those of the bare
#' module. Dropout draws the same numbers, batch norm updates its statistics once,
#' and autocast is followed. The module may take and return anything, and change
#' its inputs, weights and buffers in place. A buffer may also change between forward
#' and backward. If an input or a weight does, by any means, backward gives the bare
#' module's gradients or an error.
#'
#' The second run does not go through R. It repeats the torch operations of the
#' first, and only those that backward needs. What cannot be repeated is kept: the
#' results of sparse operations, and of other packages' C++ that writes to tensors
#' directly.
#'
#' The result is a shallow copy, as from `module$clone()`: it shares the parameters and
#' children of `module`, and has its own mode and fields. So use it in that module's
#' place, and call `$eval()` and `$to()` on it. Under `with_no_grad()` and `jit_trace()`
#' it is just the module. A backward pass with `create_graph = TRUE` has to keep the
#' activations that it recomputes.
#'
#' @section In the portable build:
#' There it works on the CPU alone, and is slower: it calls the module again from
#' R, with the fields, buffers and random state of the first run. What the module does
#' outside itself, such as printing, happens again. If the second run gives another
#' result, as when a global variable that it reads has changed, backward stops with an
#' error of class `torchmem_error_checkpoint`.
#'
#' Gradients flow from the returned tensors, which may be in nested lists, to the
#' arguments and the module's own parameters. A module that takes a tensor with a
#' gradient from anywhere else, or that returns an R6 object such as a packed sequence,
#' runs without a checkpoint, with a warning. So does one that stores a tensor with a
#' gradient in a field, such as an auxiliary loss. Checkpoints that are nested more than
#' three deep are recomputed as a part of the third.
#'
#' @param module An `nn_module`.
#' @returns An `nn_module` of the same class.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' block <- function() torch::nn_sequential(torch::nn_linear(32, 32), torch::nn_gelu())
#' model <- torch::nn_sequential(nn_checkpoint(block()), nn_checkpoint(block()))
#' model(torch::torch_randn(8, 32))$sum()$backward()
#' names(model$state_dict())
nn_checkpoint <- function(module) {
  need_torch("`nn_checkpoint()`")
  check_module(module)
  if (inherits(module, "script_module")) {
    abort_input(c(
      "{.arg module} must not be a traced module itself.",
      i = "Wrap it first, as in {.code nn_checkpoint(nn_sequential(module))}."
    ))
  }
  instance <- module_instance(module$clone())
  if (is.null(instance$.bare_forward)) {
    instance$.closure_scopes <- closure_scopes(module_instance(module))
    # As methods of the instance, both follow it through clones and saves. The names are permanent.
    instance$.bare_forward <- instance$forward
    replace_forward(instance, function(...) {
      asNamespace("torchmem")$module_method("checkpoint_forward", self, ...)
    })
  }
  instance$clone()
}

# R torch has no getter for the gradient mode.
is_grad_enabled <- function() {
  the$probe <- the$probe %||% torch::torch_empty(0, requires_grad = TRUE)
  the$probe$neg()$requires_grad
}

allocated_bytes <- function(devices) {
  sum(vapply(devices, allocated_on, 0))
}

# A collection takes milliseconds, which less garbage than this does not repay.
least_block_garbage <- 2^22

# The values of the arguments, among which a missing one stays missing.
arguments_of <- function(...) {
  frame <- rlang::current_env()
  values <- lapply(seq_len(...length()), function(i) {
    name <- as.name(paste0("..", i))
    if (eval(call("missing", name), frame)) rlang::missing_arg() else eval(name, frame)
  })
  stats::setNames(values, ...names())
}

# Runs the module as it was before nn_checkpoint(). Its closures then see this copy as `self`, and its `private`.
bare_forward <- function(.self, ...) {
  for (scope in .subset2(.self, ".closure_scopes")) {
    rlang::local_bindings(!!!method_bindings(.self), .env = scope)
  }
  .subset2(.self, ".bare_forward")(...)
}

checkpoint_forward <- function(.self, ...) {
  arguments <- arguments_of(...) # they are the caller's work
  if (is_tracing() || !is_grad_enabled()) {
    return(bare_forward(.self, ...))
  }
  if (!the$build$cpu_allocator) {
    result <- checkpoint_by_node(.self, arguments, bare_forward(.self, ...))
    collect_if_grown()
    return(result)
  }
  devices <- known_devices()
  before <- allocated_bytes(devices)
  result <- on_tape(bare_forward(.self, ...))
  if (is_worth_collecting(devices, before)) {
    native_collect(full = FALSE)
  }
  result
}

# See src/libtorch/memory/checkpoint.
on_tape <- function(code) {
  on.exit(with_native_errors(native_end_checkpoint()))
  with_native_errors(native_begin_checkpoint())
  code
}

# Sampled figures may miss the garbage, and a trial step stands for a larger one.
is_worth_collecting <- function(devices, before) {
  !guards_allocators(devices) || isTRUE(the$in_trial) || allocated_bytes(devices) - before > least_block_garbage
}
