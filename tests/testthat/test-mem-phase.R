small_model <- function() {
  torch::nn_sequential(torch::nn_linear(64, 64), torch::nn_relu(), torch::nn_linear(64, 1))
}

# Three steps, each followed by `update()`, and then `evaluate()`. Returns the phase after each part of the last.
run_phases <- function(model, update, evaluate) {
  for (step in 1:3) {
    loss <- model(torch::torch_ones(16, 64))$mean()
    forward <- native_phase()
    loss$backward()
    backward <- native_phase()
    update()
    updated <- native_phase()
  }
  evaluate()
  c(forward, backward, updated, native_phase())
}

all_phases <- c("forward", "backward", "update", "evaluation")

test_that("evaluation straight after an update is told from it, however each is written", {
  skip_unless_full()
  model <- small_model()
  rows <- torch::torch_ones(4096, 64)
  updates <- list(
    torch::optim_adam(model$parameters)$step,
    torch::optim_ignite_adam(model$parameters)$step,
    function() torch::with_no_grad(for (weights in model$parameters) weights$sub_(0.01 * weights$grad))
  )
  evaluations <- list(
    function() torch::with_no_grad(model(rows)),
    function() {
      torch::local_no_grad()
      model$forward(rows)
    },
    function() torch::with_no_grad(rows * 2)
  )
  for (i in 1:3) {
    for (evaluate in evaluations) {
      mem_report(reset = TRUE)
      expect_equal(run_phases(model, updates[[i]], evaluate), all_phases)
      mem_epoch()
      epoch <- mem_report(device = "cpu")
      expect_equal(epoch$peak, max(epoch$train_peak, epoch$eval_peak))
      expect_equal(is.na(mem_report(by = "step", device = "cpu")$eval_peak), c(TRUE, TRUE, FALSE))
    }
  }
})

test_that("what forward does with gradients off is forward, and evaluation is not", {
  skip_unless_full()
  double <- torch::autograd_function(function(ctx, x) x * 2, function(ctx, gradient) list(x = gradient * 2))
  model <- torch::nn_module(
    initialize = function() {
      self$frozen <- torch::nn_linear(64, 64)
      self$scale <- torch::nn_parameter(torch::torch_ones(64))
    },
    forward = function(x) torch::with_no_grad(self$frozen(x)) * double(self$scale),
    parent_env = environment()
  )()
  mem_report(reset = TRUE)
  evaluate <- function() torch::with_no_grad(model(torch::torch_ones(8, 64)))
  expect_equal(run_phases(model, torch::optim_sgd(model$parameters, 0.1, 0.9)$step, evaluate), all_phases)
  mem_epoch()
  expect_equal(is.na(mem_report(by = "step", device = "cpu")$eval_peak), c(TRUE, TRUE, FALSE))
})

test_that("L-BFGS has no evaluation, and inference has no training", {
  skip_unless_full()
  model <- small_model()
  x <- torch::torch_ones(16, 64)
  optimizer <- torch::optim_lbfgs(model$parameters, max_iter = 3)
  mem_report(reset = TRUE)
  optimizer$step(function() {
    optimizer$zero_grad()
    loss <- (model(x) - 5)$square()$mean()
    loss$backward()
    loss
  })
  mem_epoch()
  torch::with_no_grad(model(x))
  mem_epoch()
  epochs <- mem_report(device = "cpu")
  expect_equal(is.na(epochs$train_peak), c(FALSE, TRUE))
  expect_equal(is.na(epochs$eval_peak), c(TRUE, FALSE))
})

test_that("each phase's peak has its own largest tensor, also in a log file", {
  skip_unless_full()
  weight <- torch::torch_ones(1, requires_grad = TRUE)
  # Each is collected at once, so that it leaves nothing to the next phase.
  spike <- function(size) {
    new_mib(size)
    gc()
  }
  validate <- torch::nn_module(initialize = function() NULL, forward = spike)()
  path <- withr::local_tempfile()
  before <- live_bytes()
  with_mem_manage(device = "cpu", log = path, {
    loss <- weight$exp()
    spike(20)
    loss$backward()
    torch::with_no_grad(spike(30))
    torch::with_no_grad(validate(10))
    mem_epoch()
  })
  in_mib <- function(report, columns) round((as.double(unlist(report[columns])) - before) / mib)
  for (source in list(NULL, path)) {
    expect_equal(in_mib(mem_report(source, "step", device = "cpu"), step_phase_columns), c(20, 0, 30, 10))
    expect_equal(in_mib(mem_report(source, device = "cpu"), epoch_phase_columns), c(30, 10))
  }
})

test_that("the portable build gives NA for every phase", {
  skip_without_torch()
  skip_unless_portable()
  model <- small_model()
  with_mem_manage({
    phases <- run_phases(model, torch::optim_adam(model$parameters)$step, function() NULL)
    mem_epoch()
  })
  expect_equal(phases, rep(NA_character_, 4))
  expect_true(all(is.na(unlist(mem_report()[epoch_phase_columns]))))
})

test_that("reading the stack forces no argument", {
  outer <- function(self, private) (function() running_code(FALSE))()
  expect_equal(outer(stop("forced")), host_codes[["other"]])
  expect_equal(outer(), host_codes[["other"]])
})
