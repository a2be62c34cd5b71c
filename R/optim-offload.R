#' Keep an optimizer's state and update in main memory
#'
#' Wraps any optimizer, so that a GPU holds only the weights and their gradients. With Adam
#' that is half of what the model takes there, and none of the update's temporaries. It is
#' written in plain R torch and works in every build. Where `mem_manage(spill = TRUE)` is
#' available, that does more.
#'
#' Each step copies the weights and their gradients to main memory, updates them there, and
#' copies the weights back. So they may be changed in place at any time. As with any
#' optimizer, move the model to its device first, unless luz does that for you.
#' Main memory holds those copies as well as the state. A model on the CPU gains nothing.
#'
#' `$param_groups` has the model's own tensors and the wrapped optimizer's settings, so
#' schedulers, gradient clipping and [torch::cuda_amp_grad_scaler()] work as usual. A state dict is that of
#' the wrapped optimizer, and either can load the other's. For luz, give `setup()` the
#' optimizer `function(params, ...) optim_offload(optim_adam, params, ...)`.
#'
#' @param optimizer What makes the optimizer, such as [torch::optim_adam], without parentheses.
#' @param params The parameters, or a list of groups of them, as `optimizer` takes them.
#' @param ... Its other arguments, such as `lr`.
#' @returns An optimizer.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' model <- torch::nn_linear(10, 1)
#' optimizer <- optim_offload(torch::optim_adam, model$parameters, lr = 0.01)
#'
#' optimizer$zero_grad()
#' model(torch::torch_randn(8, 10))$square()$mean()$backward()
#' optimizer$step()
optim_offload <- function(optimizer, params, ...) {
  need_torch("`optim_offload()`")
  if (!is.function(optimizer)) {
    abort_input("{.arg optimizer} must be a function such as {.code optim_adam}, not {describe(optimizer)}.")
  }
  is_grouped <- is.list(params) && length(params) > 0 && is.list(params[[1]])
  call <- rlang::current_env()
  groups <- lapply(if (is_grouped) params else list(list(params = params)), twin_group, call)
  on_host <- lapply(groups, `[[`, "on_host")
  inner <- optimizer(if (is_grouped) on_host else on_host[[1]]$params, ...)
  if (!inherits(inner, "torch_optimizer")) {
    abort_input("{.arg optimizer} must return an optimizer, not {describe(inner)}.")
  }
  offloading_class()(inner, groups)
}

# list(params, on_host): the group's own parameters, and the group with twins in main memory in their place.
twin_group <- function(group, call) {
  params <- if (is.list(group)) group[["params"]]
  if (is_tensor(params)) {
    params <- list(params)
  }
  if (!is.list(params) || length(params) == 0 || !all(vapply(params, \(x) is_tensor(x) && x$is_leaf, TRUE))) {
    abort_input("{.arg params} must be a model's parameters, or groups of them, not {describe(params)}.", call = call)
  }
  group$params <- lapply(params, function(param) {
    torch::torch_empty(param$shape, dtype = param$dtype, device = "cpu", requires_grad = TRUE)
  })
  list(params = params, on_host = group)
}

# Copies the parameters that have a gradient to their twins, and returns a function that copies the twins back.
copy_to_twins <- function(groups) {
  params <- unlist(lapply(groups, `[[`, "params"))
  twins <- unlist(lapply(groups, function(group) group$on_host$params))
  has_gradient <- !vapply(params, function(param) torch::is_undefined_tensor(param$grad), TRUE)
  torch::local_no_grad()
  for (i in seq_along(params)) {
    gradient <- params[[i]]$grad
    twin <- twins[[i]]
    if (!has_gradient[[i]]) {
      twin$set_grad_(gradient)
      next
    }
    twin$copy_(params[[i]])
    if (torch::is_undefined_tensor(twin$grad) || gradient$is_sparse() || twin$grad$is_sparse()) {
      twin$set_grad_(gradient$to(device = "cpu", dtype = twin$dtype, copy = TRUE))
    } else {
      twin$grad$copy_(gradient)
    }
  }
  function() torch::with_no_grad(for (i in which(has_gradient)) params[[i]]$copy_(twins[[i]]))
}

# `closure` may be called many times, with new weights each time.
offloaded_step <- function(inner, groups, closure) {
  if (is.null(closure)) {
    copy_back <- copy_to_twins(groups)
    loss <- inner$step()
  } else {
    copy_back <- function() NULL
    loss <- inner$step(function() {
      copy_back()
      loss <- closure()
      copy_back <<- copy_to_twins(groups)
      loss
    })
  }
  copy_back()
  invisible(loss)
}

group_shapes <- function(params) {
  lapply(params, function(own) lapply(unname(own), function(param) param$shape))
}

# Groups with other parameters.
with_params <- function(groups, params) {
  Map(function(group, own) replace(group, "params", list(own)), groups, params)
}

offloading_class <- function() {
  torch::optimizer(
    "optim_offload",
    initialize = function(inner, groups) {
      self$.inner <- inner
      self$.groups <- groups
    },
    step = function(closure = NULL) offloaded_step(self$.inner, self$.groups, closure),
    add_param_group = function(param_group) {
      group <- twin_group(param_group, rlang::current_env())
      self$.inner$add_param_group(group$on_host)
      self$.groups <- c(self$.groups, list(group))
      invisible(self)
    },
    state_dict = function() self$.inner$state_dict(),
    load_state_dict = function(state_dict, ...) {
      self$.inner$load_state_dict(rapply(state_dict, \(x) x$cpu(), "torch_tensor", how = "replace"), ...)
      invisible(self)
    },
    active = list(
      defaults = function() self$.inner$defaults,
      state = function() self$.inner$state,
      param_groups = function(value) {
        params <- lapply(self$.groups, `[[`, "params")
        if (missing(value)) {
          return(with_params(self$.inner$param_groups, params))
        }
        # luz puts other tensors in their place when it moves the model.
        given <- lapply(value, `[[`, "params")
        if (!identical(given, params) && !identical(group_shapes(given), group_shapes(params))) {
          abort_input("The shapes of a group's parameters cannot change. Add others with {.code $add_param_group()}.")
        }
        self$.groups <- with_params(self$.groups, given)
        self$.inner$param_groups <- with_params(value, lapply(self$.inner$param_groups, `[[`, "params"))
      }
    )
  )
}
