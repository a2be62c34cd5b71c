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

test_that("a large step is held near what it keeps, as far as the budget allows", {
  skip_unless_full()
  model <- models$resnet()
  x <- torch::torch_randn(32, 3, 64, 64)
  peak <- function(budget) {
    withr::local_options(torchmem.collection_budget = budget)
    before <- live_bytes()
    with_mem_manage(replicate(3, model(x)$sum()$backward()), device = "cpu")
    as.double(mem_report(by = "step", device = "cpu")$peak[[3]]) - before
  }
  expect_lt(peak(1), 1.3 * 210 * mib)
  expect_gt(peak(0), 1.7 * 210 * mib)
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
  expect_equal(peak(5), peak(1), tolerance = 0.05)
})

test_that("a bad budget is refused", {
  for (budget in list(-1, 2, NA, "10%")) {
    withr::local_options(torchmem.collection_budget = budget)
    expect_input_error(mem_manage(), "collection_budget")
  }
  expect_false(mem_stats("cpu")$managed)
})
