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

expect_estimate <- function(model, input, loss = NULL) {
  # Between these two budgets, the peak depends on the speed of the machine.
  for (budget in c(1, if (!inherits(model, "nn_convlstm")) 0)) {
    withr::local_options(torchmem.collection_budget = budget)
    estimate <- mem_estimate(model, input, loss)
    testthat::expect_equal(as.double(estimate$peak), measured_peak(model, input, loss), tolerance = 0.1)
  }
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
  cnn <- torch::nn_sequential(
    torch::nn_conv2d(3, 32, 3),
    torch::nn_batch_norm2d(32),
    torch::nn_relu(),
    torch::nn_max_pool2d(2),
    torch::nn_conv2d(32, 32, 3),
    torch::nn_relu(),
    torch::nn_flatten(),
    torch::nn_linear(32 * 13 * 13, 10)
  )
  last_h <- function(output) output[[2]][[2]][[1]]$square()$mean()
  expect_estimate(models$handwritten_convlstm(1, c(32, 1), 3), torch::torch_rand(40, 5, 1, 24, 24), last_h)
  expect_estimate(models$mlp(), torch::torch_rand(2000, 100))
  expect_estimate(cnn, torch::torch_rand(300, 3, 32, 32))
  expect_estimate(models$lstm_regressor(), torch::torch_rand(64, 300, 16))
  ids <- torch::torch_randint(1, 500, c(1, 768), dtype = torch::torch_long())
  expect_estimate(models$gpt(blocks = 3, width = 64, vocabulary = 500), ids, models$next_token_loss)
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

test_that("a profile splits the peak by module", {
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
  expect_equal(as.double(sum(profile$total)), measured_peak(model, input, NULL), tolerance = 0.1)
  expect_output(print(profile), "total")
})

# Whether two steps of training run with `budget` bytes for the model, its input and all else.
trains_within <- function(model, input, budget, loss = default_loss(model)) {
  force(input)
  base <- live_bytes() - tensor_bytes(c(model$parameters, model$buffers, input))
  on.exit(lapply(model$parameters, function(weights) weights$set_grad_(undefined)))
  undefined <- torch::torch_empty(0)$grad
  optimizer <- torch::optim_adam(model$parameters)
  local_mem_manage(base + budget, "cpu")
  outcome <- or_out_of_memory(
    for (step in 1:2) {
      optimizer$zero_grad()
      loss(model(input), input)$backward()
      optimizer$step()
    }
  )
  is.null(outcome)
}

test_that("with a budget, the verdict and the largest batch are those of a run under that limit", {
  skip_unless_full()
  block <- torch::nn_module(
    initialize = function() {
      self$layers <- torch::nn_sequential(
        torch::nn_conv2d(4, 4, 1),
        torch::nn_batch_norm2d(4),
        torch::nn_relu()
      )
    },
    forward = function(x) (x + self$layers(x))$relu()
  )
  model <- do.call(torch::nn_sequential, replicate(3, nn_checkpoint(block())))
  images <- function(batch) torch::torch_rand(batch, 4, 64, 64)
  # A convolution's own workspace depends on the processor.
  budget <- round(1.1 * as.double(mem_estimate(model, images(64), budget = "1 GiB")$least_limit))
  found <- mem_estimate(model, images(64), budget = budget)
  expect_true(found$peak > budget && found$fits)
  expect_true(trains_within(model, images(floor(0.95 * found$max_batch)), budget))
  expect_false(trains_within(model, images(ceiling(1.05 * found$max_batch)), budget))
})

test_that("the search for the least limit ends within its tolerance", {
  withr::local_seed(1)
  for (case in 1:50) {
    # A step is refused at the first of its requests that needs more than the room.
    needs <- sort(stats::runif(sample(30, 1), 100, 300))
    probe <- function(room) list(fits = room >= max(needs), bytes = c(needs[needs > room], room)[[1]])
    found <- least_room(probe, 100, stats::runif(1, 100, 400), 400)
    expect_lte(found * (1 - room_tolerance), max(needs))
    expect_gte(found, max(needs) * (1 - 2 * room_tolerance))
    expect_identical(least_room(probe, 100, max(needs), 400), max(needs))
  }
})

test_that("the least room is not overrated where short trials peak at another moment than long ones", {
  withr::local_seed(1)
  terms <- function(batch, length) cbind(1, batch, batch * length, batch * length^2)
  x <- terms(c(4, 2, 4, 4), c(128, 128, 64, 96))
  real <- terms(8, 1024)
  for (case in 1:200) {
    activations <- c(0, stats::runif(3) * c(1000, 100, 1))
    # The loss, attention, and the gradient of a large weight.
    moments <- activations + cbind(c(0, 0, 100, 0), c(0, 0, 0, 1), c(1e5, 0, 0, 0)) %*% diag(stats::runif(3))
    highest <- function(terms) apply(terms %*% moments, 1, max)
    fitted <- drop(real %*% fit_least(highest(x), x, activations))
    expect_lte(fitted, 1.03 * highest(real))
    expect_gte(fitted, 0.97 * drop(real %*% activations))
  }
})

test_that("a GPT runs just above its least limit, and not just below", {
  skip_unless_full()
  model <- models$gpt(blocks = 2, width = 64, vocabulary = 500)
  ids <- torch::torch_randint(1, 500, c(1, 768), dtype = torch::torch_long())
  least <- as.double(mem_estimate(model, ids, models$next_token_loss, budget = "1 GiB")$least_limit)
  expect_true(trains_within(model, ids, 1.03 * least, models$next_token_loss))
  expect_false(trains_within(model, ids, 0.99 * least, models$next_token_loss))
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
  expect_equal(mem_estimate(model, input)$peak, roomy$peak, tolerance = 0.1)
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
  expect_input_error(mem_estimate(model, c(1, 100)), "no dimension that trials can shrink")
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

test_that("the search and the fit need no model", {
  expect_equal(
    vapply(c(0, 1, 77, Inf), function(most) largest_fitting(function(n) n <= most), 0),
    c(0, 1, 77, 2^24)
  )
  full <- c(batch = 1, length = 1024)
  varies <- c(batch = TRUE, length = TRUE)
  sizes <- trial_sizes(grow_trial(full, varies, function(size) 0, enough = 1), full, varies)
  expect_equal(max(sizes[, 1] * sizes[, 2]), 512)
  terms <- cbind(1, sizes[, 1], sizes[, 1] * sizes[, 2], sizes[, 1] * sizes[, 2]^2)
  expect_equal(unname(fit_growth(drop(terms %*% c(9, 5, 3, 2)), terms)), c(9, 5, 3, 2))
})

test_that("trials stop short of a size that does not fit", {
  grown <- function(most) {
    peak_at <- function(size) if (size[["batch"]] > most) Inf else 0
    grow_trial(c(batch = 100, length = 1), c(batch = TRUE, length = FALSE), peak_at, enough = 1)[["batch"]]
  }
  expect_equal(vapply(c(3, 20, 1000), grown, 0), c(2, 16, 50))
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
  expect_equal(in_blocks(1), in_blocks(2), tolerance = 0.01)
  expect_gte(in_blocks(1), 2 * mib)
})
