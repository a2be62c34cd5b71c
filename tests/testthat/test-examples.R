# Each script checks its own failure, diagnosis and fix, and stops if one of them is wrong.
expect_script <- function(script, card_mib, args = character(), env = character()) {
  run <- callr::rscript(
    system.file("examples", script, package = "torchmem"),
    cmdargs = args,
    env = c(callr::rcmd_safe_env(), TORCHMEM_CARD_MIB = format(card_mib), env),
    show = FALSE,
    fail_on_status = FALSE,
    timeout = 900
  )
  testthat::expect_equal(run$status, 0, info = paste(run$stdout, run$stderr))
  invisible(run$stdout)
}

# On the simulated card, the last two run out of the card itself.
card_sizes <- c("tutorial-loop.R" = 3072, "long-batch.R" = 512, "gpt-batch-one.R" = 700)

for (script in names(card_sizes)) {
  test_that(paste(script, "fails, is diagnosed, and finishes with the advised fix"), {
    skip_on_cran()
    skip_unless_full()
    skip_if("cuda" %in% test_devices && !the$build$cuda_allocator, "this build has no CUDA allocator of its own")
    expect_script(script, card_sizes[[script]])
  })
}

test_that("the tutorial's GPU script runs flat on a 3 GiB card", {
  skip_on_cran()
  skip_unless_full()
  skip_if_not("cuda" %in% test_devices, "there is no GPU")
  expect_script("tutorial-gpu.R", 3072, "5")
})

test_that("the tutorial's GPU script runs through the fused kernels, on the default path", {
  skip_without_card()
  skip_without_torch()
  said <- expect_script("tutorial-gpu.R", 3072, c("4", "fused", "4", "8"), c(TORCHMEM_CUDA_PATH = ""))
  expect_match(said, "1 to 8 channels.*8 to 1 channels")
  expect_equal(regmatches(said, gregexpr("\\b(TRUE|FALSE)\\b", said))[[1]], c("TRUE", "TRUE"))
})
