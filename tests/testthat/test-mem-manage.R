test_that("a training loop runs flat", {
  skip_unless_full()
  for (device in intersect(test_devices, c("cpu", if (the$build$cuda_allocator) "cuda"))) {
    model <- models$mlp(hidden = 4000)$to(device = device)
    optimizer <- torch::optim_adam(model$parameters)
    x <- torch::torch_randn(if (device == "cpu") 1200 else 5000, 100, device = device)
    gc()
    with_mem_manage(
      for (step in 1:12) {
        train_step(model, optimizer, x)
      }
    )
    report <- mem_report(by = "step", device = device)
    expect_equal(report$step, 1:12)
    expect_lt(max(report$peak) / stats::median(report$peak), 1.2)
  }
})

test_that("an inference loop runs flat", {
  skip_unless_full()
  # On a busy machine, the default budget would trade memory for time.
  withr::local_options(torchmem.collection_budget = 1)
  before <- live_bytes()
  local_mem_manage()
  mem_reset_peak("cpu")
  torch::with_no_grad(
    for (step in 1:100) {
      output <- new_mib(10)
    }
  )
  expect_lt(as.double(mem_stats("cpu")$peak) - before, 220 * mib)
  expect_equal(output$dim(), 1)
})

test_that("a user's gc() empties the cache every time, the blocks that it frees included", {
  skip_unless_full()
  older <- replicate(6, new_mib(1))
  local_mem_manage()
  for (round in 1:6) {
    older[round] <- list(NULL)
    new_mib(20)
    gc()
    expect_equal(as.double(mem_stats("cpu")$cached), 0)
  }
})

test_that("an automatic collection keeps the working set, and returns idle blocks", {
  skip_unless_full()
  collect_automatically <- function() {
    collected <- watch_collections()
    while (!collected()) {
      numeric(1e6)
    }
  }
  local_mem_manage()
  gc()
  new_mib(20)
  collect_automatically()
  expect_equal(as.double(mem_stats("cpu")$cached), 20 * mib)
  for (step in 1:3) {
    mem_step()
  }
  collect_automatically()
  expect_equal(as.double(mem_stats("cpu")$cached), 0)
})

test_that("garbage alone never meets the limit, in forward or in backward", {
  skip_unless_full()
  weight <- torch::torch_ones(mib, requires_grad = TRUE) # 4 MiB
  local_mem_manage(limit = live_bytes() + 25 * mib, device = "cpu")
  for (i in 1:10) {
    new_mib(10)
  }
  for (run in list(function(loss) torch::autograd_grad(loss, weight), function(loss) loss$backward())) {
    loss <- weight$exp()$sum()
    gc()
    new_mib(18)
    collections <- mem_stats("cpu")$collections
    run(loss)
    expect_gt(mem_stats("cpu")$collections, collections)
  }
  expect_equal(weight$grad[1]$item(), exp(1), tolerance = 1e-6)
})

test_that("after a failure the model is intact, memory returns, and training goes on", {
  skip_unless_full()
  model <- nn_convlstm(1, c(16, 1), 3, memory = "store")
  optimizer <- torch::optim_adam(model$parameters)
  step <- function(batch) train_step(model, optimizer, torch::torch_ones(batch, 5, 1, 24, 24))$item()
  step(1)
  weights <- lapply(model$parameters, tensor_values)
  before <- live_bytes()
  local_mem_manage(limit = before + 20 * mib, device = "cpu")
  error <- expect_error(step(100), class = "torchmem_error_memory")
  expect_equal(mem_explain(error)$cause, "limit")
  expect_equal(as.double(mem_explain(error)$limit), before + 20 * mib, tolerance = 1e-3)
  rm(error)
  expect_equal(live_bytes(), before)
  expect_identical(lapply(model$parameters, tensor_values), weights)
  expect_true(is.finite(step(2)))
})

test_that("a fit obeys the limit too", {
  skip_without_native()
  local_mem_manage(limit = live_bytes() + mib, device = "cpu")
  expect_error(tiny_fit(hidden_dims = c(64, 1)), "out of memory", class = "torchmem_error_memory")
  expect_equal(tiny_fit(wave(), window = 2)$stopped, "completed")
})

test_that("with_mem_manage() restores what was there, after an error too", {
  skip_without_native()
  expect_error(with_mem_manage(stop("inside"), limit = "1 GiB", device = "cpu"), "inside")
  expect_false(mem_stats("cpu")$managed)
  local_mem_manage(limit = "2 GiB", device = "cpu")
  expect_true(with_mem_manage(mem_stats("cpu")$limit, limit = "1 GiB", device = "cpu") == "1 GiB")
  expect_true(mem_stats("cpu")$limit == "2 GiB")
  expect_true(mem_unmanage())
  expect_equal(as.double(mem_stats("cpu")$limit), Inf)
})

test_that("bad arguments change nothing", {
  expect_input_error(mem_manage("lots"), "`limit`")
  expect_input_error(mem_manage(limt = 1), "Unknown argument: limt")
  expect_false(mem_stats("cpu")$managed)
})

test_that("an inner with_mem_manage() keeps the outer limit and log, unless it gives its own", {
  skip_without_native()
  local_mem_manage("100 MB", "cpu")
  mem_epoch()
  expect_true(with_mem_manage(mem_stats("cpu")$limit, device = "cpu") == "100 MB")
  with_mem_manage(mem_epoch())
  expect_equal(mem_report()$epoch, 1:2)
  with_mem_manage(NULL, reset = TRUE)
  expect_equal(nrow(mem_report()), 0)
  expect_true(mem_stats("cpu")$limit == "100 MB")
})

test_that("a refusal is three lines, in MiB, that point to mem_diagnose()", {
  skip_unless_full()
  local_mem_manage(live_bytes() + 10 * mib, "cpu")
  lines <- strsplit(conditionMessage(rlang::catch_cnd(new_mib(20))), "\n")[[1]]
  expect_length(lines, 3)
  expect_match(lines[[1]], "Tried to allocate 20.00 MiB")
  expect_match(lines[[2]], "mem_diagnose()", fixed = TRUE)
})

test_that("R torch's own CPU cache is flushed where it has one", {
  skip_without_torch()
  flushes <- 0
  local_mocked_bindings(torch_function = function(name) {
    if (name == "cpu_cache_flush") function() flushes <<- flushes + 1
  })
  with_mem_manage(NULL)
  mem_release()
  expect_equal(flushes, 2)
})

test_that("the portable build refuses a limit, and says that its figures are sampled", {
  skip_unless_portable()
  expect_error(mem_manage("1 GiB", "cpu"), "own allocator", class = "torchmem_error_build")
  expect_false(mem_stats("cpu")$managed)
  with_mem_manage(replicate(2, mem_step()))
  expect_gt(sum(mem_report(by = "step", device = "cpu")$collections), 0)
  expect_output(print(mem_report(by = "step", device = "cpu")), "on cpu \\(managed; peaks are sampled")
})

test_that("luz gets the manager and the report, and an error ends managing", {
  skip_without_torch()
  skip_if_not_installed("luz")
  setup <- function(loss) {
    module <- torch::nn_module(
      initialize = function() self$linear <- torch::nn_linear(4, 1),
      forward = function(x) self$linear(x)
    )
    luz::setup(module, loss = loss, optimizer = torch::optim_adam)
  }
  data <- list(torch::torch_randn(64, 4), torch::torch_randn(64, 1))
  fit <- function(loss) {
    luz::fit(
      setup(loss),
      data,
      epochs = 3,
      valid_data = data,
      callbacks = list(luz_callback_memory()),
      verbose = FALSE
    )
  }
  fitted <- fit(function(output, target) {
    stopifnot(mem_stats()$managed)
    torch::nnf_mse_loss(output, target)
  })
  expect_equal(mem_report()$steps, c(2, 2, 2))
  expect_error(fit(function(...) stop("in the loss")), "in the loss")
  expect_false(mem_stats()$managed)
  expect_equal(mem_report(fitted)$steps, c(2, 2, 2))
  expect_equal(mem_report(fitted, by = "step")$step, 1:6)
  fitted$records$torchmem <- NULL
  expect_input_error(mem_report(fitted), "luz_callback_memory")
})

test_that("a dropped chain of autograd functions is neither in the way, nor called a leak", {
  skip_unless_full()
  double <- torch::autograd_function(
    function(ctx, x) x * 2,
    function(ctx, gradient) list(x = gradient * 2)
  )
  weight <- torch::torch_ones(mib, requires_grad = TRUE)
  chain <- function() Reduce(function(x, link) double(x), 1:5, weight * 1)$sum()
  local_mem_manage(live_bytes() + 40 * mib, "cpu", reset = TRUE)
  chain()
  expect_equal(new_mib(38)$numel(), 38 * mib / 4)

  local_mem_manage(Inf, "cpu", reset = TRUE)
  for (step in 1:12) {
    chain()$backward()
  }
  expect_equal(mem_diagnose(mem_report(device = "cpu"))$cause, "healthy")
})
