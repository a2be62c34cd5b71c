#' Convert between a fit and a torch module
#'
#' `as_nn_module()` turns a fit into a module that you can train or embed in a
#' loop of your own. `as_convlstm_fit()` turns such a module back, or any
#' [nn_convlstm()] on 2-D grids that runs in one direction. Weights are copied,
#' and the optimizer's state is left behind.
#'
#' @param fit A fit from [convlstm_fit()].
#' @param module A module from `as_nn_module()` or [nn_convlstm()].
#' @returns `as_nn_module()` returns an `nn_module` with the children `convlstm`
#'   and, if the fit has one, `head`. It maps `(batch, time, channel, height, width)`
#'   to the next frame, `(batch, channel, height, width)`, both in the data's
#'   units. Unlike `predict()`, it also fills cells that were always missing.
#'
#'   `as_convlstm_fit()` returns a fit, for `predict()` or `convlstm_fit(resume = )`.
#' @export
#' @examplesIf torchmem_sitrep()$build == "full"
#' beams <- moving_beams(8)
#' fit <- convlstm_fit(beams, hidden_dims = c(4, 1), epochs = 2)
#' module <- as_nn_module(fit)
#' module(torch::torch_tensor(beams))$shape
#' as_convlstm_fit(module)
as_nn_module <- function(fit) {
  need_torch("`as_nn_module()`")
  check_fit(fit)
  # Its random weights are about to be replaced, and should not move the user's stream on.
  torch::with_torch_manual_seed(the$forecaster(fit), seed = 1)
}

forecaster_initialize <- function(self, fit) {
  self$convlstm <- do.call(nn_convlstm, c(fit$architecture, outputs = "none"))
  if (!is.null(fit$weights$head.bias)) {
    self$head <- torch::nn_conv2d(dim(fit$weights$head.weight)[[2]], fit_outputs(fit), 1)
  }
  scalings <- unlist(list(x = fit$data$x_scaling, y = fit$data$y_scaling), recursive = FALSE)
  for (name in names(scalings)) {
    self[[sub(".", "_", name, fixed = TRUE)]] <- torch::nn_buffer(torch::torch_tensor(scalings[[
      name
    ]])$view(c(-1, 1, 1)))
  }
  self$loss <- fit$loss
  self$data <- fit$data
  tensors <- lapply(fit$weights, torch::torch_tensor)
  names(tensors) <- sub("^cell_list", "convlstm.cell_list", names(tensors))
  self$load_state_dict(c(tensors, self$buffers))
}

forecaster_forward <- function(self, x, ...) {
  check_no_dots(...)
  check_tensor(x)
  scaled <- (x - self$x_centre) / self$x_scale
  states <- self$convlstm(scaled$masked_fill(scaled$isnan(), 0))[[2]]
  out <- states[[length(states)]][[1]]
  if (!is.null(self$head)) {
    out <- self$head(out)
  }
  if (identical(self$loss, "cross_entropy")) out$sigmoid() else out * self$y_scale + self$y_centre
}

module_architecture <- function(module, call = caller_env()) {
  stack <- module_stack(module, call)
  first <- lapply(stack$layers, function(layer) layer$directions[[1]])
  shapes <- lapply(first, function(parameters) parameters$weight$shape)
  hidden <- vapply(shapes, function(shape) shape[[1]] / 4, 0)
  new_architecture(
    shapes[[1]][[2]] - hidden[[1]],
    hidden,
    lapply(shapes, `[`, -(1:2)),
    bias = !is.null(first[[1]]$bias),
    dilations = lapply(stack$layers, function(layer) layer$dilation %||% 1),
    circular = stack$circular %||% FALSE,
    grid_rank = length(shapes[[1]]) - 2,
    bidirectional = length(stack$layers[[1]]$directions) == 2,
    peephole = !is.null(first[[1]]$peephole),
    call = call
  )
}

tensor_values <- function(tensor) {
  torch::as_array(tensor$detach()$to(device = "cpu", dtype = torch::torch_float64()))
}

#' @rdname as_nn_module
#' @export
as_convlstm_fit <- function(module) {
  is_forecaster <- inherits(module, "nn_convlstm_forecaster")
  if (!is_module(module) || !(is_forecaster || inherits(module, "nn_convlstm"))) {
    abort_input(
      "{.arg module} must come from {.fn nn_convlstm} or {.fn as_nn_module}, not be {describe(module)}."
    )
  }
  architecture <- module_architecture(if (is_forecaster) module$convlstm else module)
  if (length(architecture$circular) != 2 || architecture$bidirectional) {
    abort_input("A fit runs in one direction on a 2-D grid, and this module does not.")
  }
  tensors <- module$state_dict()
  names(tensors) <- sub("^convlstm[.]", "", names(tensors))
  keys <- c(names(parameter_shapes(architecture)), intersect(c("head.weight", "head.bias"), names(tensors)))
  weights <- lapply(tensors[keys], tensor_values)
  if (is_forecaster) {
    new_fit(architecture, weights, module$loss, module$data)
  } else {
    new_fit(architecture, weights)
  }
}
