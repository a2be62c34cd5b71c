# What R is running while gradients are off. The allocator asks, between two lines of someone else's C++, and
# tells the optimizer's update from evaluation by the answer.

# As HostCode in src/core/memory/phases.h numbers them.
host_codes <- c(other = 0L, optimizer = 1L, inference = 2L, forward = 3L, module_method = 4L)

# `in_node` says that a custom autograd node is running, which switches gradients off by itself.
running_code <- function(in_node) {
  depth <- sys.nframe() - 1L
  suspendInterrupts(host_codes[[classify_frames(depth, in_node)]])
}

# Reads the first `depth` frames, from the outermost, until one decides.
classify_frames <- function(depth, in_node) {
  no_grad <- in_module <- in_method <- FALSE
  with_no_grad <- if (isNamespaceLoaded("torch")) asNamespace("torch")$with_no_grad
  for (frame in seq_len(depth)) {
    fun <- sys.function(frame)
    self <- owner_of(fun)
    if (is.null(self)) {
      if (identical(fun, with_no_grad)) {
        if (in_module) {
          return("forward")
        }
        no_grad <- TRUE
      }
    } else if (inherits(self, "torch_optimizer")) {
      return("optimizer")
    } else if (!in_module && inherits(self, "nn_Module")) {
      in_method <- TRUE
      in_module <- identical(body(fun), body(.subset2(self, "forward")))
      if (in_module && (no_grad || in_node)) {
        break
      }
    }
  }
  # local_no_grad() leaves no frame. If no node has switched gradients off, it was that.
  if (if (in_node) no_grad else in_module) "inference" else if (in_method) "module_method" else "other"
}

# The R6 object whose method `fun` is, or NULL. An argument that happens to be called `self` is never forced.
owner_of <- function(fun) {
  env <- environment(fun) %||% emptyenv()
  is_method <- exists("private", env, inherits = FALSE) &&
    exists("self", env, inherits = FALSE) &&
    !rlang::env_binding_are_lazy(env, "self")
  if (is_method && is.environment(env[["self"]])) env[["self"]]
}
