test_that("a middle collection frees what a minor one has promoted", {
  # R turns a collection into an older one now and then, and more often the fuller its heap is. So each
  # kind has several tries, in a new session.
  freed <- in_new_session({
    run_collection <- asNamespace("torchmem")$run_collection
    frees_promoted <- function(level) {
      freed <- FALSE
      object <- new.env()
      reg.finalizer(object, function(object) freed <<- TRUE)
      run_collection(0)
      rm(object)
      run_collection(level)
      freed
    }
    replicate(3, run_collection(2))
    c(minor = sum(replicate(8, frees_promoted(0))), middle = sum(replicate(8, frees_promoted(1))))
  })
  expect_lte(freed[["minor"]], 4)
  expect_gte(freed[["middle"]], 7)
})

for (loop in c("validation", "inference", "gan", "varying_shapes", "tutorial")) {
  test_that(paste("R's own collector holds the recorded", loop, "loop near its live peak"), {
    skip_without_native()
    # A replay does no arithmetic, so nearly all of its time goes into collections.
    withr::local_options(torchmem.collection_budget = 1)
    replayed <- replay_trace(loop, epochs = 3)
    expect_length(replayed$peaks, 3)
    expect_gt(min(replayed$peaks), 0.8 * replayed$live)
    expect_lt(max(replayed$peaks), 1.25 * replayed$live + 64 * mib)
  })
}

test_that("short epochs with validation stay near their live peak", {
  skip_unless_full()
  withr::local_options(torchmem.collection_budget = 1)
  model <- do.call(torch::nn_sequential, c(replicate(6, list(torch::nn_linear(64, 64), torch::nn_relu()))))
  optimizer <- torch::optim_adam(model$parameters)
  x <- torch::torch_randn(10000, 64)
  before <- live_bytes()
  local_mem_manage()
  for (epoch in 1:3) {
    replicate(4, train_step(model, optimizer, x)$item())
    torch::with_no_grad(replicate(15, is.null(model(x))))
    mem_epoch()
  }
  # The live peak is the six outputs that ReLU saves, and four more of their size in backward.
  expect_lt(as.double(max(mem_report(device = "cpu")$peak)) - before, 1.25 * 10 * 2.56e6 + 64 * mib)
})

test_that("a large step is held near what it keeps, as far as the budget allows", {
  skip_unless_full()
  model <- models$resnet()
  x <- torch::torch_randn(32, 3, 64, 64)
  third_step <- function(budget) {
    withr::local_options(torchmem.collection_budget = budget)
    before <- live_bytes()
    with_mem_manage(replicate(3, model(x)$sum()$backward()), device = "cpu")
    step <- mem_report(by = "step", device = "cpu")[3, ]
    list(peak = as.double(step$peak) - before, is_postponed = step$postponed > 0)
  }
  held <- third_step(1)
  expect_lt(held$peak, 1.25 * 210 * mib + 64 * mib)
  expect_false(held$is_postponed)
  braked <- third_step(0)
  expect_gt(braked$peak, 1.7 * 210 * mib)
  expect_true(braked$is_postponed)
})

test_that("one collection frees a chain of autograd functions while memory is managed", {
  skip_unless_full()
  double <- torch::autograd_function(function(ctx, x) x * 2, function(ctx, gradient) list(x = gradient * 2))
  weight <- torch::torch_ones(mib, requires_grad = TRUE)
  left_of_chain <- function() {
    native_collect(full = TRUE)
    before <- live_bytes()
    Reduce(function(x, link) double(x), 1:5, weight * 1)$sum()$item()
    live_bytes() - before
  }
  expect_equal(with_mem_manage(left_of_chain()), 0)
  expect_gt(left_of_chain(), 8 * mib)
  with_mem_manage(double(x = double(weight))$sum()$backward())
  expect_equal(weight$grad[1]$item(), 4)
})

test_that("inference holds one call's results", {
  skip_unless_full()
  withr::local_options(torchmem.collection_budget = 1)
  model <- nn_convlstm(1, 64, 3)
  x <- torch::torch_rand(50, 5, 1, 24, 24)
  peak <- function(calls) {
    gc()
    mem_reset_peak("cpu")
    torch::with_no_grad(replicate(calls, is.null(model(x))))
    as.double(mem_stats("cpu")$peak)
  }
  local_mem_manage()
  peak(3) # while the manager measures what is live
  expect_equal(peak(5), peak(1), tolerance = 0.05)
})

test_that("a bad budget is refused", {
  for (budget in list(-1, 2, NA, "10%")) {
    withr::local_options(torchmem.collection_budget = budget)
    expect_input_error(mem_manage(), "collection_budget")
  }
  expect_false(mem_stats("cpu")$managed)
})
