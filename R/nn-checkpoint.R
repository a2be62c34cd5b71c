#' Recompute a module's activations instead of keeping them
#'
#' Activation checkpointing. The result computes what `module` does, but keeps only
#' its inputs for the backward pass, and runs forward again there. Wrap each block
#' of a deep model, and the activations of one block exist at a time, for about a
#' third more arithmetic and two minor garbage collections a block.
#'
#' Outputs, gradients and state-dict keys are those of the bare module. Dropout
#' draws the same masks again, batch norm updates its statistics once, and autocast
#' is restored. Inputs and outputs may be tensors or nested lists of them.
#'
#' The result is a shallow copy, which shares the parameters and children of
#' `module`: use it in that module's place. Gradients reach only its inputs and its
#' own parameters, and have no graph of their own, so second derivatives do not
#' pass through it. Under `with_no_grad()` it is just the module.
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
  instance <- module_instance(module$clone())
  if (is.null(instance$.bare_forward)) {
    # As methods of the instance, both follow it through clones and saves. The names are permanent.
    forward <- function(...) asNamespace("torchmem")$module_method("checkpoint_forward", self, ...)
    instance$.bare_forward <- instance$forward
    replace_forward(instance, forward)
  }
  instance$clone()
}

# R torch has no getter for the gradient mode or for autocast.
is_grad_enabled <- function() {
  the$probe <- the$probe %||% torch::torch_empty(0, requires_grad = TRUE)
  the$probe$neg()$requires_grad
}

autocast_state <- function() {
  lapply(c("cpu", "cuda"), function(device) {
    before <- torch::set_autocast(device)
    torch::unset_autocast(before)
    before
  })
}

# Autocast's cache stays off: a weight that was cast without gradients must not be reused with them.
run_bare <- function(module, arguments, autocast) {
  for (state in autocast) {
    torch::local_autocast(
      state$device,
      dtype = state$fast_dtype,
      enabled = state$enabled,
      cache_enabled = FALSE
    )
  }
  # Through a name, as R would keep the tensors of a constructed call in any traceback.
  call <- function(...) module$.bare_forward(...)
  split_tensors(do.call(call, arguments, quote = TRUE))
}

allocated_bytes <- function() {
  sum(vapply(known_devices(), function(device) native_stats(device$name)[["allocated"]], 0))
}

collect_minor <- function() {
  native_collect(full = FALSE)
}

checkpoint_forward <- function(.self, ...) {
  if (!is_grad_enabled()) {
    return(.self$.bare_forward(...))
  }
  inputs <- split_tensors(list(...))
  replay <- list(
    module = .self,
    rebuild = inputs$rebuild,
    random = random_state(),
    autocast = autocast_state()
  )
  before <- allocated_bytes()
  outputs <- torch::with_no_grad(run_bare(.self, list(...), replay$autocast))
  # A collection takes milliseconds, which a small block's garbage does not repay.
  replay$collects <- !the$build$native || allocated_bytes() - before > 2^22
  replay$floating <- vapply(outputs$tensors, function(tensor) tensor$is_floating_point(), TRUE)

  sources <- c(inputs$tensors, unname(.self$parameters))
  replay$wanted <- vapply(sources, function(tensor) tensor$requires_grad, TRUE)
  if (any(replay$wanted) && any(replay$floating)) {
    outputs$tensors[replay$floating] <- attach_replay(
      outputs$tensors[replay$floating],
      sources,
      length(inputs$tensors),
      replay
    )
  }
  if (replay$collects) {
    collect_minor()
  }
  outputs$rebuild(outputs$tensors)
}

# Gives `outputs` an autograd node whose backward is replay_gradients(). The node keeps these
# closures alive, so no tensor may stay within their reach: each would then pin the node before it,
# and a chain would take one full collection for each link.
attach_replay <- function(outputs, sources, n_inputs, replay) {
  parcel <- rlang::env(emptyenv(), outputs = outputs, sources = sources)
  on.exit(rm(list = c("outputs", "sources"), envir = parcel))
  labels <- paste0("source", which(replay$wanted))
  node <- new_replay_node(parcel, labels, n_inputs, replay)
  do.call(node, stats::setNames(sources[replay$wanted], labels))
}

new_replay_node <- function(parcel, labels, n_inputs, replay) {
  list(parcel, labels, n_inputs, replay) # forced, so that they let go of the caller's frame
  forward <- function() {
    ctx <- get("ctx")
    ctx$save_for_backward(!!!parcel$sources)
    forget_inputs(ctx)
    lapply(parcel$outputs, function(output) output$detach())
  }
  formals(forward) <- rlang::rep_named(c("ctx", labels), list(rlang::missing_arg()))
  backward <- function(ctx, upstream) {
    stats::setNames(
      replay_gradients(ctx, if (is.list(upstream)) upstream else list(upstream), n_inputs, replay),
      labels
    )
  }
  torch::autograd_function(forward, backward)
}

replay_gradients <- function(ctx, upstream, n_inputs, replay) {
  if (replay$collects) {
    collect_minor() # frees the block that was replayed before this one
  }
  sources <- unname(ctx$saved_variables)
  inputs <- seq_len(n_inputs)
  sources[inputs] <- Map(
    function(input, wanted) input$detach()$requires_grad_(wanted),
    sources[inputs],
    replay$wanted[inputs]
  )

  local_side_effects(replay$module)
  set_random_state(replay$random)
  torch::local_enable_grad()
  outputs <- run_bare(replay$module, replay$rebuild(sources[inputs]), replay$autocast)$tensors[
    replay$floating
  ]
  used <- vapply(outputs, function(output) output$requires_grad, TRUE)
  if (!any(used)) {
    return(lapply(sources[replay$wanted], torch::torch_zeros_like))
  }
  # A nested $backward() would write into the parameters' gradients, and can hang R torch.
  torch::autograd_grad(outputs[used], sources[replay$wanted], upstream[used], allow_unused = TRUE)
}
