# Backward passes, where torchmem has no autograd engine or no allocator of its own.
#
# R torch runs each pass on one of five worker threads, while the main thread serves its calls into R.
# When an allocation fails there, R torch asks for a collection and waits for it. It gets one only if
# $backward() started the pass: under autograd_grad() it would wait for ever. If the request then fails again
# quickly, the main thread takes the error as its collection's and drops it, and the pass seems to succeed.

torch_workers <- 5

# Whether torchmem's own allocators stand in front of all of R torch's.
guards_allocators <- function(devices = known_devices()) {
  the$build$cpu_allocator && all(vapply(devices, `[[`, TRUE, "exact"))
}

# torch::autograd_grad(), without its ways to hang or to fail in silence.
safe_autograd_grad <- function(outputs, inputs, ..., call = caller_env()) {
  depth <- backward_depth()
  if (depth >= torch_workers) {
    abort_input(
      "Checkpoints must be nested less deeply: R torch runs at most {torch_workers} backward passes at once."
    )
  }
  gradients <- if (depth > 0 || guards_allocators()) {
    torch::autograd_grad(outputs, inputs, ...)
  } else {
    inside_backward(torch::autograd_grad(outputs, inputs, ...))
  }
  if (length(gradients) == 0) {
    # Only the text gets out of an enclosing pass, so it is one that read_message() knows.
    abort_torchmem(
      "memory",
      "torchmem: {toupper(split_tensors(inputs)$tensors[[1]]$device$type)} out of memory in a backward pass.",
      call = call,
      .envir = environment()
    )
  }
  gradients
}

# Evaluates `code` while R torch believes that $backward() is running.
inside_backward <- function(code) {
  outcome <- rlang::env(emptyenv(), run = function() code)
  on.exit(rm(list = names(outcome), envir = outcome))
  torch::with_enable_grad(new_errand(outcome)(torch::torch_zeros(1, requires_grad = TRUE))$backward())
  if (inherits(outcome$condition, "interrupt")) {
    rlang::interrupt()
  }
  if (!is.null(outcome$condition)) {
    stop(outcome$condition)
  }
  outcome$value
}

# R torch keeps these closures alive, so they reach nothing but `outcome`, which is emptied.
new_errand <- function(outcome) {
  force(outcome)
  keep <- function(condition) outcome$condition <- condition
  torch::autograd_function(
    forward = function(ctx, token) token$clone(),
    backward = function(ctx, gradient) {
      tryCatch(outcome$value <- outcome$run(), error = keep, interrupt = keep)
      list(token = gradient)
    }
  )
}

# A GPU has one autograd thread, and a pass that starts inside another would wait for it for ever.
need_nested_backward <- function(what, tensors, call = caller_env()) {
  devices <- setdiff(vapply(tensors, function(tensor) tensor$device$type, ""), "cpu")
  if (length(devices) > 0) {
    abort_build(
      c(
        "{what} on {devices[[1]]} needs torchmem's own autograd engine, which the portable build lacks.",
        i = "Use {.fn mem_microbatch}, or smaller batches."
      ),
      call = call
    )
  }
}

# The portable build's way to hear of steps and of allocations, and its undoing.
watch_torch <- function(on, call = caller_env()) {
  if (!the$build$has_torch) {
    return(invisible())
  }
  if (on) {
    if (!the$build$lantern) {
      abort_build("Managing memory needs R torch's C interface, but {the$build$unbound}.", call = call)
    }
    the$passes <- the$running_passes <- 0
    with_native_errors(hear_requests(TRUE), call)
    the$unwrap_backward <- wrap_backward(run_pass)
  } else {
    the$unwrap_backward()
    hear_requests(FALSE)
  }
}

# R torch's CPU allocator calls back after every few megabytes, and its CUDA allocator whenever its
# cache has no block for a request. Past the share of the card at which R torch would collect there,
# it asks for a full collection.
hear_requests <- function(on) {
  if (on) {
    native_sample_requests()
    set_cuda_thresholds(reserved = 0, allocated = torch_cuda_thresholds()$reserved, of_reserved = Inf)
  } else {
    restore_torch_callbacks()
  }
}

# On the threads of a pass only R torch's own callback can reach R, so it takes over meanwhile.
run_pass <- function(pass, ends_step) {
  completed <- FALSE
  on.exit({
    the$running_passes <- the$running_passes - 1
    if (the$running_passes == 0 && the$managing) {
      hear_requests(TRUE)
    }
    native_end_pass(completed && ends_step)
  })
  the$running_passes <- the$running_passes + 1
  native_begin_pass()
  hear_requests(FALSE)
  result <- pass
  completed <- TRUE
  # By now a loop has started CUDA if it ever will, and asking makes sure that its counters are read.
  if ((the$passes <- the$passes + 1) == 1) {
    known_devices()
  }
  result
}
