noisy_block <- function() {
  torch::nn_sequential(
    torch::nn_linear(6, 6),
    torch::nn_batch_norm1d(6),
    torch::nn_tanh(),
    torch::nn_dropout(0.5)
  )
}

# Everything that one seeded step of `model` leaves behind.
step_result <- function(model, x, run = function(model, x) model(x)) {
  torch::local_torch_manual_seed(1)
  out <- run(model, x)
  Reduce(
    `+`,
    lapply(split_tensors(out)$tensors, function(part) part$to(dtype = torch::torch_float())$sin()$sum())
  )$backward()
  gradients <- lapply(c(model$parameters, if (x$requires_grad) x), function(leaf) leaf$grad$clone())
  model$zero_grad()
  if (x$requires_grad) {
    x$grad$zero_()
  }
  list(out, gradients, lapply(model$buffers, function(buffer) buffer$clone()), torch::torch_rand(2))
}

test_that("outputs, gradients, statistics, keys and the random stream are the bare module's", {
  skip_without_torch()
  for (device in test_devices) {
    for (needs_gradient in c(TRUE, FALSE)) {
      bare <- torch::nn_sequential(noisy_block(), noisy_block())$to(device = device)
      copy <- bare$clone(deep = TRUE)
      wrapped <- nn_checkpoint(torch::nn_sequential(nn_checkpoint(copy[[1]]), nn_checkpoint(copy[[2]])))
      x <- torch::torch_randn(8, 6, device = device, requires_grad = needs_gradient)
      expect_named(wrapped$state_dict(), names(bare$state_dict()))
      expect_close(step_result(wrapped, x), step_result(bare, x), 1e-5)
    }
  }
})

test_that("several inputs and outputs work, in lists too", {
  skip_without_torch()
  bare <- torch::nn_module(
    initialize = function() self$weight <- torch::nn_parameter(torch::torch_randn(6)),
    forward = function(pair, power, extra = NULL) {
      list(
        a = (pair[[1]] * self$weight)$pow(power),
        b = list(pair$other + extra, pair[[1]]$argmax()),
        label = "text"
      )
    }
  )()
  run <- function(model, x) model(list(x, other = x$exp()), 2, extra = torch::torch_ones(6))
  x <- torch::torch_randn(3, 6, requires_grad = TRUE)
  wrapped <- step_result(nn_checkpoint(bare), x, run)
  expect_close(wrapped, step_result(bare, x, run), 1e-6)
  expect_equal(wrapped[[1]]$label, "text")
})

test_that("autocast is restored in backward, and no_grad is respected", {
  skip_without_torch()
  bare <- torch::nn_sequential(torch::nn_linear(6, 6), torch::nn_tanh(), torch::nn_linear(6, 2))
  run <- function(model, x) torch::with_autocast(model(x), device_type = "cpu")
  x <- torch::torch_randn(8, 6, requires_grad = TRUE)
  expect_close(step_result(nn_checkpoint(bare), x, run), step_result(bare, x, run), 1e-6)
  expect_false(torch::with_no_grad(nn_checkpoint(bare)(x))$requires_grad)
})

test_that("a deep clone and a loaded copy use their own weights", {
  skip_without_torch()
  x <- torch::torch_randn(8, 6)
  for (bare in list(torch::nn_linear(6, 2), torch::nn_sequential(torch::nn_linear(6, 2), torch::nn_tanh()))) {
    wrapped <- nn_checkpoint(bare)
    expected <- step_result(bare, x)
    path <- withr::local_tempfile()
    torch::torch_save(wrapped, path)
    copies <- list(wrapped$clone(deep = TRUE), torch::torch_load(path))
    torch::with_no_grad(lapply(wrapped$parameters, function(weights) weights$zero_()))
    for (copy in copies) {
      expect_close(step_result(copy, x), expected, 1e-6)
    }
  }
})

test_that("the dropped activations are really freed, and one collection frees the rest", {
  skip_unless_full()
  block <- function() {
    torch::nn_sequential(torch::nn_linear(16, 1024), torch::nn_gelu(), torch::nn_linear(1024, 16))
  }
  x <- torch::torch_randn(2048, 16)
  peak <- function(wrap) {
    model <- do.call(torch::nn_sequential, replicate(8, wrap(block())))
    model(x)$sum()$backward()
    before <- live_bytes()
    mem_reset_peak("cpu")
    model(x)$sum()$backward()
    used <- as.double(mem_stats("cpu")$peak) - before
    expect_lte(live_bytes(), before)
    used
  }
  expect_lt(peak(nn_checkpoint), 0.35 * peak(identity))
})

test_that("an error in the module passes through, and only a module is taken", {
  skip_without_torch()
  expect_error(nn_checkpoint(torch::nn_linear(3, 2))(torch::torch_ones(2, 5)), "cannot be multiplied")
  expect_input_error(nn_checkpoint(identity), "must be an <nn_module>")
})
