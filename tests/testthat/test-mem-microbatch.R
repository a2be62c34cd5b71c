gradients_of <- function(model) lapply(model$parameters, function(weights) weights$grad$clone())

test_that("uneven pieces add the whole batch's gradients to those already there", {
  skip_without_torch()
  model <- models$mlp(4, 8)
  batch <- list(x = torch::torch_randn(3, 10, 4), extra = list(y = torch::torch_randn(10), power = 2))
  loss_fn <- function(piece) (model(piece$x)$mean(c(1, 3)) - piece$extra$y)$pow(piece$extra$power)$mean()
  whole <- loss_fn(batch)
  whole$backward()
  once <- gradients_of(model)
  loss <- mem_microbatch(batch, loss_fn, model$parameters, size = 4, dim = c(2, 1))
  expect_equal(c(loss), whole$item(), tolerance = 1e-5)
  expect_close(gradients_of(model), lapply(once, `*`, 2), 1e-5)
})

test_that("it retries with smaller pieces when memory runs out", {
  skip_unless_full()
  model <- models$mlp(4, 2000)
  x <- torch::torch_randn(4000, 4)
  loss_fn <- function(piece) model(piece)$square()$mean()
  expected <- torch::autograd_grad(loss_fn(x), model$parameters)
  local_mem_manage(limit = live_bytes() + 30 * mib, device = "cpu")
  expect_equal(attr(mem_microbatch(x, loss_fn, model$parameters), "size"), 1000)
  expect_close(gradients_of(model), expected)

  too_large <- function(piece) loss_fn(piece) + new_mib(100)$sum()
  expect_error(
    mem_microbatch(x, too_large, model$parameters, size = 2),
    "one sample",
    class = "torchmem_error_memory"
  )
  expect_close(gradients_of(model), expected)
})

test_that("other errors pass through, and leave no half-added gradient", {
  skip_without_torch()
  model <- models$mlp(4, 8)
  x <- torch::torch_randn(5, 4)
  model(x)$sum()$backward()
  before <- gradients_of(model)
  fails_last <- function(piece) {
    if (piece$size(1) == 1) rlang::abort("no", class = "mine") else model(piece)$mean()
  }
  expect_error(mem_microbatch(x, fails_last, model$parameters, size = 2), class = "mine")
  expect_close(gradients_of(model), before, 0)

  expect_input_error(mem_microbatch(list(x, x[1:2, ]), identity, model$parameters), "not 5 and 2")
  expect_input_error(mem_microbatch(x, model, model$parameters), "one element")
  expect_input_error(mem_microbatch(x, identity, model), "`parameters`")
  expect_input_error(mem_microbatch(x, identity, model$parameters, dim = 3), "along `dim`")
})

test_that("a piece that ran out of memory leaves no trace in buffers or random streams", {
  skip_without_torch()
  x <- torch::torch_randn(8, 4)
  first <- torch::nn_sequential(torch::nn_linear(4, 4), torch::nn_batch_norm1d(4), torch::nn_dropout())
  run <- function(size) {
    withr::local_seed(1)
    torch::local_torch_manual_seed(1)
    model <- first$clone(deep = TRUE)
    parameters <- model$parameters
    loss_fn <- function(piece) {
      loss <- model(piece$x)$square()$mean() * stats::runif(1) * piece$when$mday
      if (piece$x$size(1) > 2) stop("CUDA out of memory.") else loss
    }
    mem_microbatch(list(x = x, when = strptime("2020-03-04", "%Y-%m-%d")), loss_fn, parameters, size)
    lapply(c(model$buffers, gradients_of(model)), tensor_values)
  }
  expect_warning(retried <- run(size = 8), "2 samples", class = "torchmem_warning_batch_norm")
  expect_identical(retried, expect_no_warning(run(size = 2)))
})

test_that("a retry warns if the model cannot be found, unless it is given", {
  skip_without_torch()
  hidden <- torch::nn_batch_norm1d(4)
  parameters <- hidden$parameters
  loss_fn <- function(piece) {
    loss <- get("hidden")(piece)$square()$mean()
    if (piece$size(1) > 4) stop("CUDA out of memory.") else loss
  }
  x <- torch::torch_randn(8, 4)
  expect_warning(mem_microbatch(x, loss_fn, parameters, modules = hidden), class = "torchmem_warning_batch_norm")
  expect_equal(hidden$num_batches_tracked$item(), 2)
  samples_in <- function(piece) piece$size(1)
  expect_warning(mem_microbatch(x, loss_fn, parameters, denominator = samples_in), class = "torchmem_warning_buffers")
  expect_warning(mem_microbatch(x, loss_fn, parameters, size = 4), class = "torchmem_warning_unchecked_loss")
  expect_input_error(mem_microbatch(x, loss_fn, parameters, modules = 1), "`modules`")
})

test_that("a mean over tokens is refused without its denominator, and gives the batch's gradient with it", {
  skip_without_torch()
  torch::torch_manual_seed(1)
  y <- torch::torch_randint(1, 4, c(8, 6), dtype = torch::torch_long())
  y[1:4, 2:6] <- 1L
  y[1:2, ] <- 1L
  batch <- list(x = torch::torch_randn(8, 6, 4), y = y)
  loss_with <- function(...) {
    function(piece) torch::nnf_cross_entropy(model(piece$x)$transpose(2, 3), piece$y, ...)
  }
  class_weights <- torch::torch_tensor(c(0.05, 1, 3))
  # R torch counts `ignore_index` from zero.
  cases <- list(
    list(loss = loss_with(ignore_index = 0), by = function(piece) (piece$y != 1L)$sum()),
    list(loss = loss_with(weight = class_weights), by = function(piece) class_weights[piece$y$flatten()]$sum())
  )
  for (case in cases) {
    model <- torch::nn_sequential(torch::nn_dropout(0), torch::nn_linear(4, 3))
    for (size in c(1, 4)) {
      expect_input_error(mem_microbatch(batch, case$loss, model$parameters, size), "denominator")
    }
    expect_false(is_defined(model$parameters[[1]]$grad))
    expect_true(model$training && all(need_gradients(model$parameters)))
    loss <- mem_microbatch(batch, case$loss, model$parameters, 2, denominator = case$by)
    expect_equal(c(loss), case$loss(batch)$item(), tolerance = 1e-5)
    whole <- torch::autograd_grad(case$loss(batch), unname(model$parameters))
    expect_close(lapply(model$parameters, function(parameter) parameter$grad), whole)
  }
  expect_input_error(mem_microbatch(batch, loss_with(reduction = "sum"), model$parameters, 4), "not a mean")
})

test_that("a loss that draws random numbers is checked too", {
  skip_without_torch()
  torch::torch_manual_seed(1)
  model <- torch::nn_linear(4, 1)
  batch <- list(x = torch::torch_randn(8, 6, 4), mask = torch::torch_ones(8, 6, 1))
  batch$mask[1:4, 2:6, ] <- 0
  errors <- function(piece) (model(piece$x) - torch::torch_randn_like(piece$mask))$square() * piece$mask
  expect_no_error(mem_microbatch(batch, function(piece) errors(piece)$mean(), model$parameters, 4))
  masked_mean <- function(piece) errors(piece)$sum() / piece$mask$sum()
  expect_input_error(mem_microbatch(batch, masked_mean, model$parameters, 4), "denominator")
})
