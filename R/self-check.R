#' Check that torchmem works on your device
#'
#' Runs small models on a device, holds their results against the CPU's, and tries
#' the memory tools there. It takes about a minute on a GPU, goes on after a failed
#' check, and prints a block that you can paste into a report, whether or not
#' anything failed. Your random streams, your limit and the log are left as they
#' were.
#'
#' @inheritParams mem_manage
#' @returns A data frame that prints well, with each `check`, its `result` (`"ok"`,
#'   `"FAILED"`, or `"skipped"` where this build cannot do it) and a `detail`.
#' @export
#' @examplesIf interactive()
#' torchmem_check()
torchmem_check <- function(device = NULL) {
  device <- find_device(device)
  withr::local_seed(1)
  if (the$build$has_torch) {
    random <- random_state()
    withr::defer(set_random_state(random))
    torch::torch_manual_seed(1)
  }
  native_set_aside(TRUE)
  withr::defer(native_set_aside(FALSE))
  local_mem_manage(Inf, device$name, reset = FALSE)
  rows <- lapply(device_checks, function(check) {
    tryCatch(
      c("ok", check(device$name)),
      torchmem_error_build = function(error) c("skipped", first_line(error)),
      torchmem_warning_kernels = function(warning) c("FAILED", first_line(warning)),
      torchmem_warning_build = function(warning) c("skipped", first_line(warning)),
      error = function(error) c("FAILED", first_line(error))
    )
  })
  structure(
    data.frame(
      check = names(rows),
      result = vapply(rows, `[[`, "", 1),
      detail = vapply(rows, `[[`, "", 2),
      row.names = NULL
    ),
    device = device$name,
    sitrep = torchmem_sitrep(),
    class = c("torchmem_check", "data.frame")
  )
}

#' @export
print.torchmem_check <- function(x, ...) {
  print(attr(x, "sitrep"))
  writeLines(c(
    "",
    paste("Checks on", attr(x, "device")),
    paste(format(x$check), format(x$result), x$detail, sep = "  ")
  ))
  invisible(x)
}

first_line <- function(error) {
  strtrim(sub("\n.*", "", cli::ansi_strip(conditionMessage(error))), 200)
}

# cuDNN may use TF32 for float32, which has ten bits of precision.
check_tolerance <- c(float32 = 1e-2, autocast = 1e-1)

# The largest error of any of the arrays, relative to that array's largest value.
report_error <- function(actual, expected, tolerance = check_tolerance[["float32"]]) {
  error <- max(unlist(Map(function(a, b) max(abs(a - b)) / max(abs(b)), actual, expected)))
  detail <- sprintf("error %.1e, tolerance %.0e", error, tolerance)
  if (isTRUE(error <= tolerance)) detail else stop(detail, call. = FALSE)
}

# Holds the loss and the gradients that `step(model, x)` leaves against a plain step on the CPU in float64.
check_step <- function(device, step, memory = "auto", tolerance = check_tolerance[["float32"]]) {
  need_torch("This check")
  model <- nn_convlstm(2, c(16, 3), 3, peephole = TRUE)
  x <- torch::torch_randn(4, 10, 2, 12, 14)
  result <- function(step, memory, ...) {
    copy <- model$clone(deep = TRUE)$to(...)
    copy$memory <- memory
    step(copy, x$to(...))
    lapply(copy$parameters, function(parameter) tensor_values(parameter$grad))
  }
  report_error(
    result(step, memory, device = device),
    result(whole_step, "auto", dtype = torch::torch_float64()),
    tolerance
  )
}

last_state_loss <- function(model, x) {
  states <- model(x)[[2]]
  (states[[length(states)]][[1]] - 1)$square()$mean()
}

whole_step <- function(model, x) {
  last_state_loss(model, x)$backward()
}

check_fit_on <- function(device) {
  beams <- moving_beams(8)
  losses <- lapply(c(device, "cpu"), function(device) {
    fit <- withr::with_seed(
      1,
      convlstm_fit(beams, hidden_dims = c(8, 1), epochs = 5, device = device, progress = FALSE)
    )
    fit$history$loss
  })
  report_error(losses[1], losses[2])
}

check_limit <- function(device) {
  need_torch("This check")
  mem_release(device)
  local_mem_manage(native_stats(device)[["reserved"]] + 100 * 2^20, device, reset = FALSE)
  allocate <- function(mib) torch::torch_empty(mib * 2^18, device = device)
  for (i in 1:20) {
    allocate(30)
  }
  if (!is_out_of_memory(rlang::catch_cnd(allocate(4000)) %||% simpleCondition(""))) {
    stop("a request past the limit was not refused", call. = FALSE)
  }
  "garbage was collected at the limit, and a request past it refused"
}

check_speed <- function(device) {
  need_torch("This check")
  examples <- new.env()
  sys.source(system.file("examples", "models.R", package = "torchmem"), examples)
  x <- torch::torch_rand(16, 5, 1, 24, 24, device = device)
  measure <- function(generator) {
    model <- generator(1, c(64, 1), 3)$to(device = device)
    take_peak <- watch_peak(device)
    runs <- replicate(4, {
      native_collect(full = TRUE)
      before <- min(take_peak(), native_stats(device)[["allocated"]])
      started <- seconds_now()
      whole_step(model, x)
      model$parameters[[1]]$grad$sum()$item() # waits for the device
      c(seconds_now() - started, take_peak() - before)
    })
    sprintf("%.0f ms and %s", 1000 * min(runs[1, ]), format_bytes(runs[2, 4]))
  }
  paste0("fused ", measure(nn_convlstm), ", by hand ", measure(examples$handwritten_convlstm))
}

device_checks <- list(
  `nn_convlstm(), store` = function(device) check_step(device, whole_step, memory = "store"),
  `nn_convlstm(), recompute` = function(device) check_step(device, whole_step, memory = "recompute"),
  autocast = function(device) {
    if (device == "mps") {
      abort_build("R torch has no autocast on mps.")
    }
    step <- function(model, x) {
      torch::with_autocast(last_state_loss(model, x), device_type = x$device$type)$backward()
    }
    check_step(device, step, tolerance = check_tolerance[["autocast"]])
  },
  `nn_checkpoint()` = function(device) {
    check_step(device, function(model, x) whole_step(nn_checkpoint(model), x))
  },
  `mem_microbatch()` = function(device) {
    check_step(device, function(model, x) {
      mem_microbatch(x, function(piece) last_state_loss(model, piece), model$parameters, size = 3)
    })
  },
  `convlstm_fit()` = check_fit_on,
  limit = check_limit,
  `a step at batch 16` = check_speed
)
