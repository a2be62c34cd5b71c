phase_peaks <- function(timeline) {
  c(tapply(stacked_levels(timeline)[, length(timeline_kinds)], factor(timeline$phase, unique(timeline$phase)), max))
}

test_that("a profile splits the peak by module, and its timeline is that of a managed loop", {
  skip_unless_full()
  withr::local_options(torchmem.collection_budget = 1)
  model <- models$mlp()
  input <- torch::torch_rand(2000, 100)
  profile <- mem_profile(model, input)
  hidden <- 2000 * 5000 * 4
  expect_equal(profile$module, c("0", "1", "2", "(model)"))
  expect_equal(as.double(profile$parameters), c(101 * 5000, 0, 5001, 0) * 4)
  expect_equal(profile$optimizer, 2 * profile$gradients)
  expect_equal(as.double(sum(profile$activations)), hidden, tolerance = 0.05)

  timeline <- attr(profile, "timeline")
  expect_equal(timeline_peak(timeline)$bytes, as.double(sum(profile$total)))
  expect_equal(as.double(max(timeline$activations)), hidden, tolerance = 0.05)
  # ReLU's backward has its result, the gradient that comes in, and the one that goes out.
  expect_equal(as.double(max(timeline$activations + timeline$other)), 3 * hidden, tolerance = 0.05)
  expect_equal(timeline$module[timeline$requested == hidden], c("0", "1", "2", "1"))
  expect_output(print(profile), "total.*in backward of module 1")

  base <- live_bytes() - tensor_bytes(c(model$parameters, input))
  optimizer <- torch::optim_adam(model$parameters)
  with_mem_manage(for (step in 1:4) train_step(model, optimizer, input))
  real <- mem_report(by = "step", device = "cpu")[3:4, ]
  expect_equal(phase_peaks(timeline)[["forward"]], as.double(max(real$forward_peak)) - base, tolerance = 0.15)
  expect_equal(phase_peaks(timeline)[["backward"]], as.double(max(real$backward_peak)) - base, tolerance = 0.1)
})

test_that("a model that is mostly weights peaks in the update, which leaves them alone", {
  skip_unless_full()
  model <- torch::nn_linear(1024, 1024)
  weights <- tensor_values(model$weight)
  timeline <- attr(mem_profile(model, c(2, 1024), optimizer = "adamw"), "timeline")
  expect_named(phase_peaks(timeline), c("forward", "backward", "update"))
  expect_match(timeline_peak(timeline)$text, "in the update")
  # Weights, gradients, two moments, and two temporaries.
  expect_equal(timeline_peak(timeline, with_garbage = FALSE)$bytes, 6 * 4 * mib, tolerance = 0.02)
  expect_identical(tensor_values(model$weight), weights)
})

test_that("a list of modules has the activations of its children in a profile", {
  skip_unless_full()
  model <- torch::nn_module(
    initialize = function() {
      self$blocks <- torch::nn_module_list(lapply(1:3, function(i) {
        torch::nn_sequential(torch::nn_linear(64, 64), torch::nn_tanh())
      }))
    },
    forward = function(x) Reduce(function(x, i) self$blocks[[i]](x), 1:3, x)
  )()
  in_blocks <- function(depth) {
    rows <- mem_profile(model, torch::torch_randn(4096, 64), depth = depth)
    sum(as.double(rows$activations[startsWith(rows$module, "blocks")]))
  }
  shallow <- in_blocks(1)
  expect_equal(shallow, in_blocks(2), tolerance = 0.01)
  expect_gte(shallow, 2 * mib)
})

test_that("equal layers have equal activations however many there are, and backward starts at the loss", {
  skip_unless_full()
  layers <- replicate(12, list(torch::nn_linear(64, 64), torch::nn_relu()))
  profile <- mem_profile(rlang::exec(torch::nn_sequential, !!!layers), c(1024, 64))
  expect_length(unique(profile$activations[1:24]), 1)
  expect_gt(as.double(profile$activations[[1]]), 0)
  timeline <- attr(profile, "timeline")
  expect_equal(rle(timeline$module[timeline$phase == "backward"])$values, c("(model)", 23:0))
})

test_that("a trial's timeline is scaled to the whole step", {
  rows <- data.frame(phase = c("forward", "backward", "backward"), requested = 1)
  rows[c("activations", "other", "garbage")] <- list(c(1, 4, 2), c(1, 1, 0), c(0, 2, 3))
  scaled <- scale_timeline(rows, activations = 44, live = 50)
  expect_equal(scaled$activations, c(11, 44, 20))
  expect_equal(scaled$activations + scaled$other + scaled$garbage, c(20, 70, 50))
})
