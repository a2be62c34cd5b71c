#' Convert between a fit and a torch module
#'
#' `as_nn_module()` turns a fit into a module that you can train or embed in a
#' loop of your own. `as_convlstm_fit()` turns such a module back, or any
#' [nn_convlstm()] or [nn_convgru()] on 2-D grids that runs in one direction, with no
#' strides and the default activations. Weights are copied,
#' and the optimizer's state is left behind.
#'
#' @section Calling the module:
#' `module(x, horizon = NULL, future = NULL, start = NULL)`
#'
#' * `x` is `(batch, time, channel, height, width)`, in the data's units. For a fit
#'   of a raster, the rows run from north to south.
#' * `horizon` is the number of leads. `NULL` means the fit's.
#' * `future` is a tensor, or a list of them, over the times of `x` and then of the
#'   leads: `(batch, time, channel, height, width)` for grids, and
#'   `(batch, time, variable)` or `(batch, time)` for one value a time step.
#' * `start`, which a fit with a `season` needs, is the position of the first frame
#'   of `x`, for all samples or for each.
#'
#' The result is `(batch, lead, channel, height, width)`, in the data's units, with
#' a last dimension for the quantiles if there are several. An index has a grid of 1 x 1, and classes have a channel of
#' probabilities each. A one-step fit that is
#' called without `horizon` leaves out `lead`. As in `predict()`, bands beyond the
#' fit's horizon are missing (`NaN`). Cells that have never had a target are not: there a `NaN`
#' would spoil every gradient of a masked loss. They hold no forecast, so mask them in yours.
#'
#' @param fit A fit from [convlstm_fit()].
#' @param module A module from `as_nn_module()`, [nn_convlstm()] or [nn_convgru()].
#' @returns `as_nn_module()` returns an `nn_module` with the children `convlstm`,
#'   which is the stack of either kind, and, if the fit has one, `head`. Its buffers hold the scaling, the climatology,
#'   the static fields, the baseline and the bands' calibration, so its state dict has them too.
#'
#'   `as_convlstm_fit()` returns a fit, for `predict()` or `convlstm_fit(resume = )`.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' beams <- moving_beams(8)
#' fit <- convlstm_fit(beams, hidden_dims = c(4, 1), epochs = 2)
#' module <- as_nn_module(fit)
#' module(torch::torch_tensor(beams))$shape
#' as_convlstm_fit(module)
as_nn_module <- function(fit) {
  need_torch("`as_nn_module()`")
  fit_module(check_fit(fit))
}

fit_module <- function(fit) {
  force(fit)
  # Its random weights are about to be replaced, and should not move the user's stream on.
  torch::with_torch_manual_seed(the$forecaster(fit), seed = 1)
}

module_keys <- function(keys) {
  sub("^cell_list", "convlstm.cell_list", keys)
}

# Where in a fit's data each of the module's buffers lies.
buffer_paths <- function(data) {
  paths <- list(
    x_centre = c("x_scaling", "centre"),
    x_scale = c("x_scaling", "scale"),
    y_centre = c("y_scaling", "centre"),
    y_scale = c("y_scaling", "scale")
  )
  paths$static <- if (!is.null(data$static)) "static"
  paths$stretch <- if (!is.null(data$stretch)) "stretch"
  for (name in c("damping", "regression", "trust")) {
    paths[[name]] <- if (!is.null(data$baseline[[name]])) c("baseline", name)
  }
  for (side in c("x", "y")) {
    paths[[paste0(side, "_climatology")]] <- if (!is.null(data$season[[side]])) c("season", side)
  }
  for (i in seq_along(data$future)) {
    for (part in c("centre", "scale")) {
      paths[[paste("future", i, part, sep = "_")]] <- c("future", names(data$future)[[i]], part)
    }
  }
  paths
}

forecaster_initialize <- function(self, fit) {
  generator <- get(cell_of(fit$architecture)$module)
  options <- fit$architecture[intersect(names(fit$architecture), names(formals(generator)))]
  self$convlstm <- do.call(generator, c(options, outputs = "none"))
  if (has_head(fit)) {
    self$head <- torch::nn_conv2d(dim(fit$weights$head.weight)[[2]], head_outputs(fit), 1)
  }
  paths <- buffer_paths(fit$data)
  for (name in names(paths)) {
    values <- fit$data[[paths[[name]]]]
    self[[name]] <- torch::nn_buffer(torch::torch_tensor(array(
      values,
      dim(values) %||% c(length(values), 1, 1)
    )))
  }
  self$loss <- fit$loss
  self$model <- fit$model
  self$data <- fit$data
  tensors <- stats::setNames(lapply(fit$weights, torch::torch_tensor), module_keys(names(fit$weights)))
  self$load_state_dict(c(tensors, self$buffers))
}

# The fields of a fit that a module holds. One that the first release saved lacks some.
module_description <- function(module) {
  data <- upgrade_data(module$data)
  list(loss = module$loss, model = upgrade_model(module$model, data), data = data)
}

module_architecture <- function(module, call = caller_env()) {
  stack <- module_stack(module, call)
  is_usual <- function(layer) {
    all(layer$stride == 1, layer$activation == "tanh", layer$recurrent_activation == "sigmoid")
  }
  if (!all(vapply(stack$layers, is_usual, TRUE))) {
    abort_input("A fit has no strides and the default activations, and this module differs.", call = call)
  }
  first <- lapply(stack$layers, function(layer) layer$directions[[1]])
  shapes <- lapply(first, function(parameters) parameters$weight$shape)
  hidden <- vapply(stack$layers, hidden_size, 0)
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
    cell = module_cell(module),
    call = call
  )
}

tensor_values <- function(tensor) {
  torch::as_array(tensor$detach()$cpu()$to(dtype = torch::torch_float64()))
}

# The buffers are what the module computes with, and a state dict may have replaced them. Those that are
# unchanged keep the precision that the fit had.
module_data <- function(module, data) {
  paths <- buffer_paths(data)
  for (name in names(paths)) {
    buffer <- module[[name]]
    rounded <- torch::torch_tensor(data[[paths[[name]]]], dtype = buffer$dtype)
    if (!identical(c(tensor_values(buffer)), c(tensor_values(rounded)))) {
      data[[paths[[name]]]][] <- tensor_values(buffer)
      # The state has come from other data, whose range it does not hold.
      data$x_variables["range"] <- data$y_variables["range"] <- list(NULL)
    }
  }
  data
}

#' @rdname as_nn_module
#' @export
as_convlstm_fit <- function(module) {
  is_forecaster <- inherits(module, "nn_convlstm_forecaster")
  if (!is_module(module) || !(is_forecaster || inherits(module, stack_classes))) {
    abort_input(
      "{.arg module} must come from {.fn nn_convlstm}, {.fn nn_convgru} or {.fn as_nn_module}, not {describe(module)}."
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
  fit <- if (is_forecaster) {
    own <- module_description(module)
    new_fit(architecture, weights, own$loss, own$model, module_data(module, own$data))
  } else {
    outputs <- utils::tail(architecture$hidden_dims, 1)
    data <- new_data(x_scaling = no_scaling(architecture$input_dim), y_scaling = no_scaling(outputs))
    new_fit(architecture, weights, "mse", upgrade_model(NULL, data), data)
  }
  check_fit(fit, "module")
}
