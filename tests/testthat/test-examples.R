# Each script checks its own failure, diagnosis and fix, and stops if one of them is wrong.
for (script in c("tutorial-loop.R", "long-batch.R", "gpt-batch-one.R")) {
  test_that(paste(script, "fails, is diagnosed, and finishes with the advised fix"), {
    skip_on_cran()
    skip_unless_full()
    skip_if("cuda" %in% test_devices, "the scripts' limits are for the CPU")
    run <- callr::rscript(
      system.file("examples", script, package = "torchmem"),
      show = FALSE,
      fail_on_status = FALSE
    )
    expect_equal(run$status, 0, info = paste(run$stdout, run$stderr))
  })
}
