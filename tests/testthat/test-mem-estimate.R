# The peak of a managed loop, with the model and its input, over what else is allocated.
measured_peak <- function(model, input, loss) {
  base <- live_bytes() - tensor_bytes(c(model$parameters, model$buffers, input))
  optimizer <- torch::optim_adam(model$parameters)
  objective <- new_objective(model, loss, new_example(input, model))
  with_mem_manage(
    for (step in 1:5) {
      optimizer$zero_grad()
      objective(list(arguments = list(input)))$backward()
      optimizer$step()
    }
  )
  max(as.double(mem_report(by = "step", device = "cpu")$peak)[3:5]) - base
}

expect_estimate <- function(model, input, loss = NULL, shortfall = 0) {
  # With all the time that collections ask for, the peak does not depend on the speed of the machine.
  withr::local_options(torchmem.collection_budget = 1)
  estimate <- mem_estimate(model, input, loss)
  measured <- measured_peak(model, input, loss)
  testthat::expect_gt(as.double(estimate$peak), 0.9 * measured)
  testthat::expect_lt(as.double(estimate$peak), 1.1 * measured + shortfall)
}

test_that("the arithmetic for our ConvLSTM is within 10% of a managed loop", {
  skip_unless_full()
  x <- torch::torch_rand(40, 5, 1, 24, 24)
  expect_estimate(nn_convlstm(1, c(64, 1), 3, memory = "store"), x)
  expect_estimate(nn_convlstm(1, c(64, 1), 3, memory = "recompute"), x)
  expect_estimate(nn_convlstm(1, c(32, 32), 3, outputs = "none", dropout = 0.1), x)
  expect_estimate(nn_convlstm(1, c(16, 16), 3, bidirectional = TRUE), x)
  expect_estimate(nn_convlstm(4, c(32, 32), 3, memory = "recompute"), torch::torch_rand(2, 100, 4, 32, 32))
})

test_that("trials are within 10% of a managed loop", {
  skip_unless_full()
  last_h <- function(output) output[[2]][[2]][[1]]$square()$mean()
  # A loop that collects within its steps stops short of the goal by up to one request, which is its gates.
  x <- torch::torch_rand(40, 5, 1, 24, 24)
  expect_estimate(models$handwritten_convlstm(1, c(32, 1), 3), x, last_h, shortfall = 40 * 128 * 24^2 * 4)
  expect_estimate(models$mlp(), torch::torch_rand(2000, 100))
})

test_that("a budget gives the largest batch and length, for a device that need not exist", {
  skip_unless_full()
  model <- nn_convlstm(1, c(64, 1), 3, memory = "store")
  estimate <- function(batch, steps) {
    mem_estimate(model, c(batch, steps, 1, 24, 24), budget = "3 GiB", device = "cuda")
  }
  found <- estimate(100, 5)
  expect_equal(vapply(found$max_batch + 0:1, function(batch) estimate(batch, 5)$fits, TRUE), c(TRUE, FALSE))
  expect_equal(
    vapply(found$max_length + 0:1, function(steps) estimate(100, steps)$fits, TRUE),
    c(TRUE, FALSE)
  )
  expect_output(print(found), "activations.*fits in 3.00 GiB")
})

test_that("trials leave no trace, and never make the full-size allocation", {
  skip_unless_full()
  model <- torch::nn_sequential(torch::nn_linear(50, 500), torch::nn_batch_norm1d(500), torch::nn_dropout())
  model[[1]](torch::torch_ones(2, 50))$sum()$backward()
  snapshot <- function() {
    gradients <- lapply(model$parameters, function(weights) if (is_defined(weights$grad)) weights$grad)
    tensors <- split_tensors(list(model$state_dict(), gradients, torch::torch_get_rng_state()))$tensors
    list(lapply(tensors, tensor_values), nrow(mem_report(by = "step")))
  }
  before <- snapshot()
  local_mem_manage(limit = live_bytes() + 300 * mib, device = "cpu", reset = FALSE)
  expect_true(mem_estimate(model, c(1e8, 50))$peak > "500 GiB")
  mem_profile(model, c(64, 50))
  expect_identical(snapshot(), before)
})

# Whether two steps run with `limit` bytes for the model, its input and all else.
runs_within <- function(
  model,
  input,
  limit,
  loss = default_loss(model),
  target = NULL,
  training = TRUE,
  spill = FALSE
) {
  force(input)
  base <- live_bytes() - tensor_bytes(c(model$parameters, model$buffers, input, target))
  on.exit(lapply(model$parameters, function(weights) weights$set_grad_(undefined)))
  undefined <- torch::torch_empty(0)$grad
  optimizer <- torch::optim_adam(model$parameters)
  local_mem_manage(base + as.double(limit), "cpu", spill = spill)
  outcome <- or_out_of_memory(
    for (step in 1:2) {
      if (training) {
        optimizer$zero_grad()
        do.call(loss, list(model(input), target %||% input))$backward()
        optimizer$step()
      } else {
        torch::with_no_grad(length(model(input)))
      }
    }
  )
  is.null(outcome)
}

expect_least_limit <- function(model, input, ...) {
  least <- as.double(mem_estimate(model, input, budget = "1 GiB", ...)$least_limit)
  testthat::expect_true(runs_within(model, input, 1.04 * least, ...))
  testthat::expect_false(runs_within(model, input, 0.96 * least, ...))
}

test_that("a ConvLSTM runs just above its least limit and not just below, however it is used", {
  skip_unless_full()
  new_model <- function(...) nn_convlstm(1, c(8, 8, 4), 3, ...)
  x <- torch::torch_rand(8, 12, 1, 32, 32)
  expect_least_limit(new_model(), x)
  expect_least_limit(new_model(memory = "store"), x, spill = TRUE)
  expect_least_limit(new_model(outputs = "last"), torch::torch_rand(8, 80, 1, 32, 32), training = FALSE)
  frozen <- new_model(memory = "store")
  lapply(frozen$parameters[1:4], function(weights) weights$requires_grad_(FALSE))
  expect_least_limit(frozen, x)
})

test_that("a GPT runs just above its least limit, and not just below", {
  skip_unless_full()
  model <- models$gpt(blocks = 1, width = 32, vocabulary = 1000)
  ids <- torch::torch_randint(1, 1000, c(1, 768), dtype = torch::torch_long())
  expect_least_limit(model, ids, loss = models$next_token_loss)
})

test_that("one large image is estimated from strips of it, with its mask", {
  skip_unless_full()
  seen <- 0
  model <- torch::nn_module(
    initialize = function() self$conv <- torch::nn_conv2d(3, 4, 3, padding = 1),
    forward = function(x) {
      seen <<- max(seen, x$numel())
      self$conv(x)$relu()
    }
  )()
  image <- torch::torch_rand(1, 3, 512, 512)
  mask <- torch::torch_randint(1, 5, c(1, 512, 512), dtype = torch::torch_long())
  least <- mem_estimate(model, image, torch::nnf_cross_entropy, target = mask)$least_limit
  expect_lte(seen, image$numel() / 2)
  expect_true(runs_within(model, image, 1.04 * least, torch::nnf_cross_entropy, mask))
  expect_false(runs_within(model, image, 0.96 * least, torch::nnf_cross_entropy, mask))
})

test_that("inference takes a frozen model that has one size of image, and leaves its mode alone", {
  skip_unless_full()
  model <- torch::nn_sequential(torch::nn_conv2d(1, 16, 1), torch::nn_flatten(), torch::nn_linear(16 * 128^2, 1))
  lapply(model$parameters, function(weights) weights$requires_grad_(FALSE))
  expect_input_error(mem_estimate(model, c(2, 1, 128, 128)), "training = FALSE")
  expect_least_limit(model, torch::torch_rand(2, 1, 128, 128), training = FALSE)
  expect_true(model$training && is_grad_enabled())
})

test_that("the change that the conclusion names makes the loop fit", {
  skip_unless_full()
  model <- do.call(torch::nn_sequential, c(torch::nn_linear(1, 8), replicate(6, torch::nn_tanh())))
  x <- torch::torch_rand(1, 2^17, 1)
  found <- mem_estimate(model, x, budget = "20 MiB")
  expect_match(found$conclusion, "does not fit in 20.0 MiB.*is mem_manage\\(spill = TRUE\\), which")
  expect_false(runs_within(model, x, found$budget))
  expect_true(runs_within(model, x, found$budget, spill = TRUE))
})

test_that("with spilling, weights that do not fit need only the room of their largest operation", {
  skip_unless_full()
  model <- do.call(torch::nn_sequential, replicate(6, torch::nn_linear(512, 512)))
  expect_least_limit(model, torch::torch_rand(16, 512), spill = TRUE)
  expect_least_limit(model, torch::torch_rand(16, 512), spill = TRUE, training = FALSE)
})

test_that("a card keeps an allowance from its tensors, and the estimate says that it is one", {
  skip_unless_full()
  model <- nn_convlstm(1, c(64, 1), 3, memory = "store")
  on_card <- function(card) mem_estimate(model, c(1000, 5, 1, 24, 24), card = card)
  expect_equal(as.double(on_card("10 GiB")$budget), 8.5 * 2^30)
  expect_output(print(on_card("10 GiB")), "not measured.*It fits on a card of 10.0 GiB.$")
  expect_match(on_card("4 GiB")$conclusion, 'does not fit.*memory = "recompute"')
  expect_match(on_card(1.05 * as.double(on_card("4 GiB")$least_limit))$conclusion, "may not fit")
  expect_output(print(mem_estimate(torch::nn_linear(4, 3), c(8, 4), card = "2 GiB")), "trials ran on cpu")
})

test_that("there is an answer under the limit that has just been hit", {
  skip_unless_full()
  model <- models$mlp(hidden = 1000)
  input <- torch::torch_rand(2000, 100)
  roomy <- mem_estimate(model, input)
  limit <- live_bytes() + mib / 4
  local_mem_manage(limit, "cpu")
  expect_true(is_out_of_memory(tryCatch(model(input), error = identity)))
  report <- mem_report(by = "step", device = "cpu")
  expect_equal(mem_estimate(model, input)$least_limit, roomy$least_limit, tolerance = 0.1)
  expect_message(profile <- mem_profile(model, input), "extrapolated")
  expect_equal(as.double(sum(profile$activations)), 2000 * (1000 + 100) * 4, tolerance = 0.05)
  expect_equal(as.double(mem_stats("cpu")$limit), limit)
  expect_equal(mem_report(by = "step", device = "cpu")$refused, report$refused)
})

test_that("a target is cut along with the input, and a loss that needs one is pointed to it", {
  skip_unless_full()
  model <- torch::nn_linear(4, 3)
  x <- torch::torch_rand(16, 4)
  y <- torch::torch_randint(1, 4, 16, dtype = torch::torch_long())
  found <- mem_estimate(model, x, torch::nnf_cross_entropy, target = y)
  expect_equal(as.double(found$parts[["input"]]), 16 * (4 * 4 + 8))
  expect_input_error(mem_estimate(model, x, function(output) torch::nnf_cross_entropy(output, y)), "`target`")
  expect_input_error(mem_estimate(model, x, target = y[1:3]), "batch of 16")
  expect_input_error(mem_profile(model, x, target = 1:16), "must be a tensor")
})

test_that("bad requests are refused", {
  skip_unless_full()
  model <- models$mlp(hidden = 4)
  expect_input_error(mem_estimate(torch::nn_linear, c(8, 4)), "generator")
  expect_input_error(mem_estimate(model, c(8, NA)), "`input`")
  expect_input_error(mem_estimate(model, c(8, 100), training = NA), "`training`")
  expect_input_error(mem_estimate(model, c(8, 100), spill = NULL), "`spill`")
  expect_input_error(mem_estimate(model, c(8, 100), card = 8), "CUDA's context")
  expect_input_error(mem_estimate(model, c(8, 100), card = "8 GiB", budget = "1 GiB"), "not both")
  expect_input_error(mem_estimate(model, c(8, 100), card = "8 GiB", device = "cpu"), "`device`")
  expect_input_error(mem_estimate(model, c(8, 100), optimizer = "lion"), "not \"lion\"")
  expect_input_error(mem_estimate(model, c(8, 100), loss = identity), "one element")
  expect_input_error(mem_estimate(nn_convlstm(1, 2, 3), c(8, 5, 24, 24)), "5 dimensions")
})

test_that("where figures are sampled, trials are refused and the arithmetic works", {
  skip_without_torch()
  skip_unless_portable()
  for (measure in list(mem_estimate, mem_profile)) {
    expect_error(measure(torch::nn_linear(4, 3), c(8, 4)), "sampled", class = "torchmem_error_build")
  }
  expect_false(mem_estimate(nn_convlstm(1, 64, 3), c(100, 5, 1, 24, 24), budget = "10 MiB")$fits)
})
