test_that("the dry run needs neither tensors nor the device", {
  step <- function(memory, shape = c(100, 5, 1, 24, 24), fills = FALSE, gates = c(256, 4)) {
    layers <- lapply(gates, function(rows) {
      c(new_layer(directions = 1, c(1, 1), "lstm"), list(weight = c(rows, 65, 3, 3), peephole = FALSE, trains = TRUE))
    })
    stack <- c(new_stack(layers, NULL, memory), type = match("Float", names(op_dtype_bytes)))
    card <- list(is_cpu = FALSE, has_aten = FALSE, fused_gates = TRUE, fills_gradients = fills, room = Inf)
    with_native_errors(native_dry_run(stack, shape, c(card, spills = FALSE)))
  }
  states <- 100 * 65 * 24 * 24 * 4
  expect_equal(step("store")[c("garbage", "activations")], c(garbage = 7, activations = 30) * states)
  expect_equal(step("recompute")[["activations"]], 5 * states)
  # The loss leaves out a layer's five outputs and its final c. Without their zeros, forward is the peak by a little.
  one_layer <- function(fills) step("store", fills = fills, gates = 256)[["peak"]]
  expect_equal(one_layer(TRUE) - one_layer(FALSE), 6 * states * 64 / 65, tolerance = 0.05)
  expect_input_error(step("store", c(100, 5, 2, 24, 24)), "1 channel, not 2")
  expect_input_error(step("store", c(1e9, 1e9, 1, 24, 24)), "at most 1e14 values")
})

test_that("a build says so when it would not run the fused op that it has estimated", {
  skip_without_torch()
  estimate <- function(device) mem_estimate(nn_convlstm(1, 8, 3), c(4, 5, 1, 24, 24), device = device)
  expect_no_warning(estimate("cpu"))
  if (the$build$native_stack) {
    expect_no_warning(estimate("cuda"))
  } else {
    expect_warning(estimate("cuda"), "plain operations", class = "torchmem_warning_build")
  }
})
