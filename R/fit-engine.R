# An engine runs a fit's network: in C++ where that is built for the device, and else through R torch.
# Both are lists of these functions, in which `samples` come from input_samples() or training_samples(),
# `rows` count from zero, and `piece` is the most samples to take at once:
#
# forecast(fit, samples, horizon, piece): the network's output, (sample, lead, level, channel, grid...).
# trainer(fit, samples, memory): a list of the methods of Trainer in src/libtorch/train/trainer.h, and
#   free().

has_native_trainer <- function(device) {
  the$build$trainer && (device == "cpu" || (startsWith(device, "cuda") && the$build$cuda_allocator))
}

# The engine for a device, with its thread count set until `frame` exits.
local_engine <- function(device, threads, frame = caller_env()) {
  device <- find_device(device, frame)
  threads <- local_threads(threads, frame)
  engine <- if (has_native_trainer(device$name)) native_fit_engine else torch_fit_engine
  c(engine(device$name, frame), list(device = device, threads = threads))
}

need_fit_engine <- function(what, call = caller_env()) {
  if (!has_native_trainer("cpu") && !the$build$has_torch) {
    abort_build(
      c(
        "{what} needs LibTorch, which this build lacks, or R torch's runtime, which is not installed.",
        i = "Run {.run torch::install_torch()} and restart R."
      ),
      call = call
    )
  }
}

# How many samples to take through all layers together: enough to repay preparing the weights on a CPU,
# and to fill a GPU.
samples_at_once <- function(fit, samples, horizon, engine) {
  on_cpu <- engine$device$name == "cpu"
  budget <- (if (on_cpu) 36 else 256) * 2^20
  floats_per_unit <- 7 # the tape's five, the output and its gradient
  steps <- samples$x$sizes[["time"]] + horizon - 1
  pixels <- prod(ceiling(grid_sizes(samples$x) / fit$model$patch))
  channels <- sum(floats_per_unit * fit$architecture$hidden_dims + layer_inputs(fit$architecture))
  fitting <- max(budget %/% (4 * steps * pixels * channels), 1)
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
