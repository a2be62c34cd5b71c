# A fit is plain R data. Whatever changes its fields raises this version, and teaches check_fit()
# to upgrade the older ones.
fit_format <- 1L

new_fit <- function(architecture, weights, loss = "mse", data = NULL) {
  head <- weights$head.bias
  outputs <- if (is.null(head)) utils::tail(architecture$hidden_dims, 1) else length(head)
  structure(
    list(
      format_version = fit_format,
      architecture = architecture,
      weights = weights,
      loss = loss,
      data = data %||% list(x_scaling = no_scaling(architecture$input_dim), y_scaling = no_scaling(outputs)),
      optimizer = list(),
      history = data.frame(epoch = numeric(), loss = numeric()),
      memory = rows_to_columns(list(), epoch_columns),
      kept_epoch = 0,
      stopped = "untrained",
      device = "cpu"
    ),
    class = "convlstm_fit"
  )
}

fit_outputs <- function(fit) {
  length(fit$data$y_scaling$centre)
}

fit_shapes <- function(architecture, head_outputs = NULL) {
  shapes <- parameter_shapes(architecture)
  if (!is.null(head_outputs)) {
    shapes$head.weight <- c(head_outputs, utils::tail(architecture$hidden_dims, 1), 1, 1)
    shapes$head.bias <- head_outputs
  }
  shapes
}

has_shapes <- function(arrays, shapes) {
  fits <- function(array, shape) {
    is.double(array) && identical(as.double(dim(array) %||% length(array)), as.double(shape))
  }
  identical(names(arrays), names(shapes)) && all(unlist(Map(fits, arrays, shapes)))
}

is_whole_fit <- function(fit) {
  has_head <- !is.null(fit$weights$head.bias)
  shapes <- fit_shapes(fit$architecture, if (has_head) fit_outputs(fit))
  moments <- fit$optimizer[intersect(c("mean", "variance"), names(fit$optimizer))]
  all(vapply(c(list(fit$weights), moments), has_shapes, TRUE, shapes)) &&
    length(moments) != 1 &&
    all(lengths(fit$data$x_scaling) == fit$architecture$input_dim) &&
    (has_head || fit_outputs(fit) == utils::tail(fit$architecture$hidden_dims, 1))
}

check_fit <- function(fit, arg = caller_arg(fit), call = caller_env()) {
  if (!inherits(fit, "convlstm_fit") || !is.list(fit)) {
    abort_input("{.arg {arg}} must be a fit from {.fn convlstm_fit}, not {describe(fit)}.", call = call)
  }
  if (!identical(fit$format_version, fit_format)) {
    abort_input(
      c(
        "{.arg {arg}} must have format version {fit_format}, not {describe(fit$format_version)}.",
        i = "If a later torchmem saved it, upgrade torchmem."
      ),
      call = call
    )
  }
  if (!isTRUE(tryCatch(is_whole_fit(fit), error = function(error) FALSE))) {
    abort_input("{.arg {arg}} is damaged: its weights do not match its architecture.", call = call)
  }
  fit
}

# As nn_conv2d() draws them, but from R's random stream.
initial_weights <- function(architecture, head_outputs, forget_bias) {
  shapes <- fit_shapes(architecture, head_outputs)
  Map(
    function(key, shape) {
      if (endsWith(key, "peephole")) {
        return(array(0, shape))
      }
      bound <- 1 / sqrt(prod(shapes[[sub("bias$", "weight", key)]][-1]))
      values <- stats::runif(prod(shape), -bound, bound)
      if (endsWith(key, "conv.bias") && !is.null(forget_bias)) {
        values[forget_rows(shape / 4)] <- forget_bias
      }
      if (length(shape) > 1) array(values, shape) else values
    },
    names(shapes),
    shapes
  )
}

# A fit as the native trainer takes it.
native_network <- function(fit, device, memory = "auto", call = caller_env()) {
  architecture <- fit$architecture
  layers <- lapply(seq_along(architecture$hidden_dims), function(layer) {
    directions <- lapply(layer_prefixes(architecture, layer), function(prefix) {
      parts <- c(weight = "conv.weight", bias = "conv.bias", peephole = "peephole")
      lapply(parts, function(part) fit$weights[[paste0(prefix, part)]])
    })
    list(directions = directions, dilation = architecture$dilations[[layer]])
  })
  list(
    stack = new_stack(layers, architecture$circular, memory, outputs = "none", call = call),
    head_weight = fit$weights$head.weight,
    head_bias = fit$weights$head.bias,
    x_scaling = fit$data$x_scaling,
    y_scaling = fit$data$y_scaling,
    loss = fit$loss,
    device = device
  )
}

# The device of the array interface, with its thread count set until `frame` exits.
local_compute <- function(device, threads, frame = caller_env()) {
  device <- find_device(device, frame)
  if (device$engine$name != "native") {
    abort_build(
      c(
        "Fitting on {device$name} needs a build with the CUDA kernels.",
        i = "See {.run torchmem::torchmem_sitrep()}."
      ),
      call = frame
    )
  }
  if (!is.null(threads)) {
    old <- native_threads(check_count(threads, max = 1024, call = frame))
    withr::defer(native_threads(old), envir = frame)
  }
  use_one_thread_if_forked()
  device
}
