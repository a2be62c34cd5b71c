# Runs a fit's network in C++ (src/core/fit), on LibTorch or through R torch's runtime.
#
# `samples` come from input_samples() or training_samples(), `rows` count from zero, and `piece` is the most samples to
# take at once.

has_fit_engine <- function() {
  the$build$linked || the$build$lantern
}

need_fit_engine <- function(what, call = caller_env()) {
  if (!has_fit_engine()) {
    abort_build(
      c(
        "{what} needs LibTorch, which this build lacks, or R torch's runtime.",
        x = "{the$build$unbound}.",
        i = if (the$build$has_torch) reinstall_hint else "Run {.run torch::install_torch()} and restart R."
      ),
      call = call
    )
  }
}

# list(device, threads, asked), with that thread count set until `frame` exits. `asked` has the arguments.
local_engine <- function(device, threads, frame = caller_env()) {
  name <- device_name(device, frame)
  device <- find_device(device, frame)
  asked <- threads
  threads <- local_threads(threads, frame)
  if (!the$build$linked) {
    if (device$name != "cpu" && native_is_forked()) {
      abort_fork(paste("In this build, a fit on", device$name), frame)
    }
    # Only then does this build keep its tapes between steps, and follow the peak.
    if (!the$managing) {
      local_mem_manage(device = device$name, reset = FALSE, .env = frame)
    }
  }
  list(device = device, threads = threads, asked = list(device = name, threads = asked))
}

# The portable library calls this for a loss on a GPU.
backward_from <- function(loss) {
  loss$backward()
}

# The network's output, (sample, lead, level, channel, height, width).
run_network <- function(fit, samples, horizon, engine, call) {
  sizes <- c(samples$x$sizes[["sample"]], horizon, length(fit_levels(fit)), fit_outputs(fit))
  sizes <- c(sizes, output_grid(fit, grid_sizes(samples$x)))
  in_pieces <- piece_runner(samples_at_once(fit, samples, horizon, engine), call)
  in_pieces(function(piece) native_forecast(fit_network(fit, engine, "auto", call), samples, sizes, piece))
}

# A Trainer of src/core/fit/trainer.h, for the native_trainer_*() functions.
new_trainer <- function(fit, samples, memory, engine, call) {
  fit$data$baseline$trust <- NULL # it learns the whole correction
  native_trainer(fit_network(fit, engine, memory, call), samples, fit_levels(fit), fit$optimizer %||% list())
}

# As Network in src/core/fit/network.h.
fit_network <- function(fit, engine, memory, call) {
  architecture <- fit$architecture
  parts <- c(weight = "conv.weight", bias = cell_of(architecture)$bias_key, peephole = "peephole")
  layers <- lapply(seq_along(architecture$hidden_dims), function(layer) {
    directions <- lapply(layer_prefixes(architecture, layer), function(prefix) {
      lapply(parts, function(part) fit$weights[[paste0(prefix, part)]])
    })
    new_layer(directions, architecture$dilations[[layer]], cell_name(architecture))
  })
  per_channel <- function(scaling) lapply(scaling, function(values) array(values, c(length(values), 1, 1)))
  list(
    device = engine$device$name,
    stack = new_stack(layers, architecture$circular, memory, outputs = "none", call = call),
    head_weight = fit$weights$head.weight,
    head_bias = fit$weights$head.bias,
    rollout = new_rollout(
      fit,
      per_channel(fit$data$x_scaling),
      per_channel(fit$data$y_scaling),
      fit$data$baseline,
      identity
    )
  )
}

# As Rollout in src/core/fit/rollout.h. The scalings and the baseline hold arrays or tensors, and
# `convert` makes the same of an array.
new_rollout <- function(fit, x_scaling, y_scaling, baseline, convert) {
  rollout <- list(
    loss = fit$loss,
    levels = length(fit_levels(fit)),
    median = median_level(fit) - 1,
    patch = fit$model$patch,
    residual = fit$model$residual,
    carries = fit$model$horizon > 1,
    pooled = fit$model$pooled,
    damping = baseline$damping,
    trust = baseline$trust
  )
  if (fit$model$feedback) {
    rollout$gain <- y_scaling$scale / x_scaling$scale
    rollout$offset <- (y_scaling$centre - x_scaling$centre) / x_scaling$scale
    rollout$unseen <- if (!is.null(fit$data$never_seen)) convert(ifelse(fit$data$never_seen, NaN, 0))
  }
  rollout
}

# About what the network needs for one patch of one sample.
patch_bytes <- function(fit, steps) {
  floats_per_unit <- 7 # the tape's five at most, the output and its gradient
  4 * steps * sum(floats_per_unit * fit$architecture$hidden_dims + layer_inputs(fit$architecture))
}

# How many samples to take through all layers together: enough to repay preparing the weights on a CPU,
# and to fill a GPU.
samples_at_once <- function(fit, samples, horizon, engine) {
  on_cpu <- engine$device$name == "cpu"
  budget <- (if (on_cpu) 36 else 256) * 2^20
  bytes <- prod(ceiling(grid_sizes(samples$x) / fit$model$patch)) *
    patch_bytes(fit, samples$x$sizes[["time"]] + horizon - 1)
  fitting <- max(budget %/% bytes, 1)
  threads <- if (on_cpu) engine$threads else 1
  min(if (fitting > threads) fitting %/% threads * threads else fitting, samples$x$sizes[["sample"]])
}

ran_out_of_memory <- function(error) {
  inherits(error, "torchmem_error_memory") || is_out_of_memory(error)
}

# A function that calls `work(piece)`, and halves the piece, for good, whenever memory runs out.
piece_runner <- function(piece, call) {
  state <- rlang::env(piece = piece) # nolint: object_usage_linter.
  function(work) {
    repeat {
      failure <- tryCatch(return(with_native_errors(work(state$piece), call)), error = identity)
      if (!ran_out_of_memory(failure)) {
        stop(failure)
      }
      if (state$piece == 1) {
        abort_torchmem(
          "memory",
          c(
            "The network ran out of memory, even for one sample at a time.",
            i = "Try a larger {.arg patch}, a shorter {.arg window} or fewer {.arg hidden_dims}."
          ),
          parent = failure,
          call = call,
          .envir = environment()
        )
      }
      state$piece <- ceiling(state$piece / 2)
      collect_garbage(full = TRUE)
    }
  }
}
