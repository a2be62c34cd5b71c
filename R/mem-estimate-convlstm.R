# A step of nn_convlstm(), from a dry run of the op against an allocator that only counts.

# A dry run scores the last state, and so knows nothing of the gradient of a whole sequence.
has_dry_run <- function(model) {
  inherits(model, stack_classes) && is.null(model$.bare_forward) && module_returns(model) != "sequence"
}

# A function like the `at` of trial_step_model(). `room` is what the step may take, from which "auto" chooses.
convlstm_step_model <- function(model, device, training, call) {
  stack <- outline_stack(module_stack(model, call), training, call)
  if (!runs_fused(device, stack)) {
    warn_of_plain_operations(device, call)
  }
  target <- list(
    is_cpu = device == "cpu",
    has_aten = the$build$native_stack,
    fills_gradients = !the$build$native_stack,
    fused_gates = startsWith(device, "cuda") && (the$build$cuda_kernels || !the$build$native_stack),
    card = if (startsWith(device, "cuda")) card_number(device)
  )
  function(shape, spill = FALSE, recomputes = NULL, room = Inf) {
    if ("store" %in% recomputes) {
      stack$memory <- "recompute"
    }
    with_native_errors(native_dry_run(stack, shape, c(target, room = room, spills = !isFALSE(spill))), call)
  }
}

# In the order of the core's types.
op_dtype_bytes <- c(Half = 2, BFloat16 = 2, Float = 4, Double = 8)

# A stack with sizes in place of its tensors.
outline_stack <- function(stack, training, call) {
  dtype <- as.character(stack$layers[[1]]$directions[[1]]$weight$dtype)
  stack$type <- match(dtype, names(op_dtype_bytes))
  if (is.na(stack$type)) {
    abort_input("The weights must be float16, bfloat16, float32 or float64, not {dtype}.", call = call)
  }
  stack$layers <- lapply(stack$layers, function(layer) {
    parameters <- layer$directions[[1]]
    set_fields(
      layer,
      weight = parameters$weight$shape,
      directions = length(layer$directions),
      peephole = !is.null(parameters$peephole),
      trains = training && any(need_gradients(split_tensors(layer$directions)$tensors))
    )
  })
  stack$dropout <- training * stack$dropout
  stack
}

# Whether that is certain.
runs_fused <- function(device, stack) {
  on_card <- startsWith(device, "cuda") && stack$cuda == "fused" && length(stack$layers[[1]]$weight) == 4
  own_kernels <- names(op_dtype_bytes)[[stack$type]] != "Double" && (device == "cpu" || on_card)
  the$build$native_stack || (the$build$lantern && own_kernels)
}

warn_of_plain_operations <- function(device, call) {
  cli::cli_warn(
    c(
      "This estimate is of the fused op, as the full build runs it.",
      i = "On {.val {device}} this build may run the model in plain operations, which take more memory."
    ),
    class = "torchmem_warning_build",
    call = call
  )
}

# What tensors can have on a device, or Inf on one that is not here.
memory_room <- function(device) {
  stats <- tryCatch(mem_stats(device), torchmem_error_input = function(error) NULL)
  min(Inf, as.double(stats$limit), as.double(stats$reserved + stats$free), na.rm = TRUE)
}
