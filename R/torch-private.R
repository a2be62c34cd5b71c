# Everything that relies on the private parts of torch or luz, so that an upgrade of either can break
# nothing else. test-torch-private.R holds each function to its contract.

# The R6 object behind a module, which is itself only its forward method.
module_instance <- function(module) {
  attr(module, "module") %||% module
}

# `module[[name]]` for a parameter, buffer, child or field. R torch's own lookup makes a dozen S3
# dispatches, which shows in a step of a few milliseconds.
module_field <- function(module, name) {
  instance <- attr(module, "module")
  if (is.null(instance)) {
    instance <- module
  }
  private <- .subset2(instance, ".__enclos_env__")$private
  if (is.null(private$parameters_)) {
    return(module[[name]]) # NULL, or a torch that stores them otherwise
  }
  for (store in c("parameters_", "buffers_", "modules_")) {
    value <- private[[store]][[name]]
    if (!is.null(value)) {
      return(value)
    }
  }
  .subset2(instance, name)
}

# The same for what is neither a tensor nor a module, which is quicker still.
module_setting <- function(module, name) {
  instance <- attr(module, "module")
  .subset2(if (is.null(instance)) module else instance, name)
}

# The links of a search, without those through the inside of a module, whose `$` skips them.
public_links <- function(links) {
  inner <- c("@module", "$.__enclos_env__", "$private", "$parameters_", "$buffers_", "$modules_")
  links[!(links %in% inner & cumsum(links == "@module") > 0)]
}

# Makes `method` the forward method of a module's instance. It then sees `self`, and follows the
# instance through clones and saves.
replace_forward <- function(instance, method) {
  environment(method) <- instance$.__enclos_env__
  rlang::env_binding_unlock(instance, "forward")
  instance$forward <- method
  invisible(instance)
}

# The environments in which the closures that `initialize()` left in a module, or in its children, find it as `self`.
# Cloning gives a module's methods the new `self`, and not those closures.
closure_scopes <- function(instance) {
  scopes_of <- function(x) {
    if (is.list(x) && !is.object(x)) {
      return(unlist(lapply(x, scopes_of), use.names = FALSE))
    }
    if (rlang::is_closure(x) && !is_module(x) && !identical(environment(x), instance$.__enclos_env__)) {
      scope <- Find(function(env) rlang::env_has(env, "self"), c(environment(x), rlang::env_parents(environment(x))))
      if (!is.null(scope) && identical(module_instance(scope$self), instance)) list(scope)
    }
  }
  unique(scopes_of(lapply(module_instances(list(instance)), module_slots)))
}

# What the methods of an instance know as `self` and `private`.
method_bindings <- function(instance) {
  mget(c("self", "private"), .subset2(instance, ".__enclos_env__"))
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

# What a census reads of a module's instance. It runs inside the allocator, so this dispatches on nothing.
module_parts <- function(instance) {
  private <- private_env(instance)
  list(
    weights = c(private$parameters_, private$buffers_),
    children = private$modules_,
    is_training = !isFALSE(private$training_)
  )
}

# The private environment of an R6 object, or NULL.
private_env <- function(object) {
  .subset2(object, ".__enclos_env__")$private
}

requires_gradient <- function(tensor) {
  asNamespace("torch")$cpp_tensor_requires_grad(tensor)
}

# An ignite optimizer's `state` is NULL, as it cannot be read without making tensors.
optimizer_parts <- function(optimizer) {
  groups <- optimizer$param_groups
  entries <- function(state) if (is.environment(state)) as.list.environment(state) else state
  list(
    weights = unlist(lapply(groups, `[[`, "params"), use.names = FALSE),
    settings = groups[[1]],
    state = if (!has_class(optimizer, "optim_ignite")) as.list(unlist(lapply(optimizer$state$map, entries)))
  )
}

luz_context <- function(callback) {
  callback$.__enclos_env__$ctx
}

# The frame of the luz function that is running `callback`, or NULL.
luz_frame <- function(callback) {
  context <- luz_context(callback)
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

# The functions through which R torch starts every backward pass.
backward_entries <- c(
  "cpp_torch_method__backward_self_Tensor_inputs_TensorList",
  "cpp_autograd_backward",
  "cpp_autograd_grad"
)

# How many backward passes are waiting for the R code that calls this.
backward_depth <- function() {
  routines <- paste0("_torch_", backward_entries)
  is_entry <- function(frame) {
    fn <- sys.function(frame)
    identical(environment(fn), asNamespace("torch")) && any(routines %in% all.names(body(fn)))
  }
  sum(vapply(seq_len(sys.nframe()), is_entry, TRUE))
}

# Replaces each of these functions of R torch with `wrap(original, name)`. Returns a function that undoes this.
wrap_in_torch <- function(names, wrap) {
  namespace <- asNamespace("torch")
  originals <- mget(names, namespace)
  rebind <- function(functions) {
    rlang::env_binding_unlock(namespace, names)
    list2env(functions, namespace)
    rlang::env_binding_lock(namespace, names)
  }
  rebind(Map(wrap, originals, names))
  function() rebind(originals)
}

# Has each backward pass run as `around(pass, ends_step)`. Returns a function that undoes this.
wrap_backward <- function(around) {
  wrap_in_torch(backward_entries, function(original, name) {
    # Gradients that are returned with a graph, as for a penalty, are a part of the forward pass.
    ends_step <- if (name == "cpp_autograd_grad") quote(!create_graph) else TRUE
    rlang::new_function(
      formals(original),
      rlang::expr(around(original(!!!rlang::fn_fmls_syms(original)), !!ends_step)),
      environment()
    )
  })
}

# Has every autograd_function() forget its inputs. Otherwise each node keeps the one before it alive through R,
# and a chain of them takes one full collection for each link. Returns a function that undoes this.
unchain_autograd_functions <- function() {
  # A later R torch may have no such function, and the manager frees a chain without this too.
  wrap_in_torch(intersect("create_f", names(asNamespace("torch"))), function(original, name) {
    function(.env, forward) {
      force(forward)
      original(.env, function(ctx, ...) {
        forget_inputs(ctx)
        forward(ctx = ctx, ...)
      })
    }
  })
}

# The shares of a card at which R torch collects, as it reads them when it starts.
torch_cuda_thresholds <- function() {
  list(
    reserved = getOption("torch.cuda_allocator_reserved_rate", 0.2),
    allocated = getOption("torch.cuda_allocator_allocated_rate", 0.8),
    of_reserved = getOption("torch.cuda_allocator_allocated_reserved_rate", 0.8)
  )
}

set_cuda_thresholds <- function(reserved, allocated, of_reserved) {
  asNamespace("torch")$cpp_set_cuda_allocator_allocator_thresholds(reserved, allocated, of_reserved)
}

# The settings of R torch's CPU allocator, as it reads them when it starts, for those `arguments` that we know.
# The three of its cache came after version 0.17.
torch_allocator_settings <- function(arguments) {
  threshold <- getOption("torch.threshold_call_gc", 4000L)
  settings <- list(
    threshold_call_gc = threshold,
    cache_enabled = getOption("torch.cpu_cache_enabled", TRUE),
    cache_max_size_mb = getOption("torch.cpu_cache_max_size_mb", threshold),
    cache_min_block_size = getOption("torch.cpu_cache_min_block_size", 1024L)
  )
  settings[intersect(arguments, names(settings))]
}

restore_torch_callbacks <- function() {
  install <- asNamespace("torch")$cpp_set_lantern_allocator
  do.call(install, torch_allocator_settings(names(formals(install))))
  do.call(set_cuda_thresholds, torch_cuda_thresholds())
}

# The R6 objects of a list of modules and of all their descendants, each once, parents first.
module_instances <- function(modules) {
  descend <- function(module) {
    instance <- module_instance(module)
    c(list(instance), unlist(lapply(.subset2(instance, ".__enclos_env__")$private$modules_, descend)))
  }
  unique(unname(unlist(lapply(modules, descend))))
}

# What an instance holds itself, leaving out its children and its methods.
module_slots <- function(instance) {
  private <- .subset2(instance, ".__enclos_env__")$private
  list(
    parameters = private$parameters_,
    buffers = private$buffers_,
    training = private$training_,
    fields = own_fields(instance),
    private = own_fields(private)
  )
}

# The names that every module has, in public or in private.
module_names <- function() {
  if (is.null(the$module_names)) {
    instance <- module_instance(torch::nn_module(forward = function() NULL)())
    the$module_names <- c(names(instance), names(instance$.__enclos_env__$private))
  }
  the$module_names
}

# Those of an instance, or of its private environment. R6 locks the bindings of methods.
own_fields <- function(env) {
  names <- names(env)
  names <- names[!names %in% module_names()]
  is_field <- function(name) !bindingIsLocked(name, env) && !bindingIsActive(name, env)
  if (length(names) > 0) mget(names[vapply(names, is_field, TRUE)], env)
}

# `now` is what module_slots() gives at present.
set_module_slots <- function(instance, slots, now = module_slots(instance)) {
  set_fields <- function(env, fields, now) {
    if (!identical(fields, now, num.eq = FALSE, ignore.srcref = FALSE)) {
      rm(list = as.character(setdiff(names(now), names(fields))), envir = env)
      list2env(as.list(fields), env)
    }
  }
  private <- .subset2(instance, ".__enclos_env__")$private
  private$parameters_ <- slots$parameters
  private$buffers_ <- slots$buffers
  private$training_ <- slots$training
  set_fields(instance, slots$fields, now$fields)
  set_fields(private, slots$private, now$private)
}

# R torch has no getter for autocast.
is_autocasting <- function(device_type) {
  torch <- asNamespace("torch")
  switch(
    device_type,
    cpu = torch$cpp_amp_is_autocast_cpu_enabled(),
    cuda = torch$cpp_amp_is_autocast_gpu_enabled(),
    FALSE
  )
}

# The type to which autocast converts on the CPU, or NULL while it is off.
cpu_autocast <- function() {
  if (is_autocasting("cpu")) asNamespace("torch")$cpp_amp_autocast_get_cpu_dtype()
}

# Whether the backward pass that has called R was started with `create_graph = TRUE`. Its gradient
# mode would tell, but belongs to another thread.
is_creating_graph <- function() {
  is_start <- function(frame) {
    identical(parent.env(frame), asNamespace("torch")) && rlang::env_has(frame, "create_graph")
  }
  isTRUE(Find(is_start, sys.frames(), right = TRUE)$create_graph)
}
