# Everything that relies on the private parts of torch or luz, so that an upgrade of either can break
# nothing else. test-torch-private.R holds each function to its contract.

# The R6 object behind a module, which is itself only its forward method.
module_instance <- function(module) {
  attr(module, "module") %||% module
}

# `module[[name]]` for a parameter, buffer, child or field. R torch's own lookup makes a dozen S3
# dispatches, which shows in a step of a few milliseconds.
module_field <- function(module, name) {
  instance <- module_instance(module)
  private <- .subset2(instance, ".__enclos_env__")$private
  if (is.null(private$parameters_)) {
    return(module[[name]]) # NULL, or a torch that stores them otherwise
  }
  private$parameters_[[name]] %||%
    private$buffers_[[name]] %||%
    private$modules_[[name]] %||%
    .subset2(instance, name)
}

# Makes `method` the forward method of a module's instance. It then sees `self`, and follows the
# instance through clones and saves.
replace_forward <- function(instance, method) {
  environment(method) <- instance$.__enclos_env__
  rlang::env_binding_unlock(instance, "forward")
  instance$forward <- method
  invisible(instance)
}

# A function that passes for `module`, with all of its fields, but runs `wrapper` when it is called.
disguise_as_module <- function(wrapper, module) {
  attributes(wrapper) <- attributes(module)[c("class", "module")]
  wrapper
}

# The context of an autograd_function() keeps its inputs for as long as the node lives, and never
# reads them again.
forget_inputs <- function(ctx) {
  kept <- ctx$.__enclos_env__$private$.env
  kept$variables <- NULL
}

# The frame of the luz function that is running `callback`, or NULL.
luz_frame <- function(callback) {
  context <- callback$.__enclos_env__$ctx
  in_luz <- function(frame) identical(parent.env(frame), asNamespace("luz")) && identical(frame$ctx, context)
  Find(in_luz, sys.frames())
}

# Whether jit_trace() is recording, which R torch has no function to ask.
is_tracing <- function() {
  torch <- asNamespace("torch")
  frames <- sys.frames()
  for (i in seq_along(frames)) {
    if (identical(parent.env(frames[[i]]), torch)) {
      running <- sys.function(i)
      if (
        rlang::is_reference(body(running), body(torch::jit_trace)) ||
          rlang::is_reference(body(running), body(torch::jit_trace_module))
      ) {
        return(TRUE)
      }
    }
  }
  FALSE
}
