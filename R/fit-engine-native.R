# Runs a fit in C++, with no need of R torch's runtime. See fit-engine.R.

native_fit_engine <- function(device, frame) {
  list(
    forecast = function(fit, samples, horizon, piece) {
      sizes <- c(samples$x$sizes[["sample"]], horizon, length(fit_levels(fit)), fit_outputs(fit))
      native_forecast(
        native_network(fit, device, "auto", frame),
        samples,
        c(sizes, grid_sizes(samples$x)),
        piece
      )
    },
    trainer = function(fit, samples, memory) {
      trainer <- native_trainer(
        native_network(fit, device, memory, frame),
        samples,
        fit$optimizer %||% list()
      )
      list(
        evaluate = function(...) native_trainer_evaluate(trainer, ...),
        differentiate = function(...) native_trainer_differentiate(trainer, ...),
        update = function(...) native_trainer_update(trainer, ...),
        is_finite = function() native_trainer_is_finite(trainer),
        keep = function() native_trainer_keep(trainer),
        kept = function() native_trainer_kept(trainer),
        free = function() native_trainer_free(trainer)
      )
    }
  )
}

# A fit as the native trainer takes it.
native_network <- function(fit, device, memory, call) {
  architecture <- fit$architecture
  layers <- lapply(seq_along(architecture$hidden_dims), function(layer) {
    directions <- lapply(layer_prefixes(architecture, layer), function(prefix) {
      parts <- c(weight = "conv.weight", bias = "conv.bias", peephole = "peephole")
      lapply(parts, function(part) fit$weights[[paste0(prefix, part)]])
    })
    list(directions = directions, dilation = architecture$dilations[[layer]])
  })
  network <- list(
    stack = new_stack(layers, architecture$circular, memory, outputs = "none", call = call),
    head_weight = fit$weights$head.weight,
    head_bias = fit$weights$head.bias,
    loss = fit$loss,
    levels = fit_levels(fit),
    median = median_level(fit) - 1,
    patch = fit$model$patch,
    residual = fit$model$residual,
    carries = fit$model$horizon > 1,
    device = device
  )
  if (fit$model$feedback) {
    x <- fit$data$x_scaling
    y <- fit$data$y_scaling
    missing <- fit$data$never_seen %||% array(FALSE, c(fit_outputs(fit), 1, 1))
    network$gain <- array(y$scale / x$scale, c(fit_outputs(fit), 1, 1))
    network$offset <- replace(array((y$centre - x$centre) / x$scale, dim(missing)), missing, NaN)
  }
  network
}
