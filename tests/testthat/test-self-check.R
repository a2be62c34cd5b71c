test_that("the self-check passes here, and leaves no trace", {
  skip_on_cran()
  skip_without_fits()
  withr::local_seed(2)
  mem_report(reset = TRUE)
  seed <- .Random.seed
  checked <- torchmem_check()
  expect_equal(checked$detail[checked$result == "FAILED"], character())
  steps <- c("nn_convlstm(), store", "nn_convlstm(), recompute", "a step at batch 16")
  with_torch <- c(steps, "autocast", "mem_microbatch()")
  must_run <- c("convlstm_fit()", if (the$build$has_torch) with_torch, if (the$build$kind == "full") checked$check)
  expect_contains(checked$check[checked$result == "ok"], must_run)
  expect_output(print(checked), "Build .*Checks on c")
  expect_identical(.Random.seed, seed)
  expect_equal(nrow(mem_report(by = "step")), 0)
  expect_false(mem_stats()$managed)
})

test_that("without LibTorch and R torch's runtime, no check is said to pass", {
  skip_if(the$build$has_torch, "R torch's runtime is installed")
  skip_unless_portable()
  expect_setequal(torchmem_check()$result, "skipped")
})

test_that("it goes on after a check that fails", {
  local_mocked_bindings(
    device_checks = list(
      wrong = function(device) report_error(list(2), list(1)),
      right = function(device) report_error(list(1), list(1))
    )
  )
  expect_equal(torchmem_check("cpu")$result, c("FAILED", "ok"))
})

test_that("the owner of an old card is told which LibTorch runs on it", {
  expect_match(old_card_advice(c(5.2, 8.6)), 'CUDA = "12.6"')
  expect_match(old_card_advice(3.5), "older than Maxwell")
  expect_null(old_card_advice(7.5))
  skip_without_torch_counters()
  expect_match(torchmem_sitrep()$advice, "Maxwell or Pascal", all = FALSE)
})
