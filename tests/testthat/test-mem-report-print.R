# A report of eight steps, with the given columns replaced.
eight_steps <- function(...) {
  with_mem_manage(for (step in 1:8) mem_step(loss = 1 / step))
  about <- attr(mem_report(by = "step", device = "cpu", reset = TRUE), "about")
  about$steps[c("peak", "allocated", step_phase_columns)] <- 123 * mib
  about$steps[names(list(...))] <- list(...)
  new_report(public_steps(about$steps), "step", about[setdiff(names(about), c("by", "tags"))])
}

test_that("a report fits the console, keeps the user's columns, and names those it leaves out", {
  report <- eight_steps()
  for (width in c(80, 100, 120)) {
    lines <- capture_output_lines(print(report), width = width)
    expect_lte(max(nchar(lines)), width)
    expect_match(lines[[2]], "step .* peak .* eval_peak .* loss$")
    expect_match(lines[[11]], "print\\(width = Inf\\) adds .*garbage_freed")
  }
  expect_match(capture_output_lines(print(report, width = Inf))[[2]], "update_peak .* garbage_freed")
  expect_input_error(print(report, width = "wide"), "`width`")
})

test_that("collections that were put off after the first steps are explained", {
  printed <- function(postponed) {
    report <- eight_steps(postponed = postponed, collections = 2, collection_seconds = 0.32, seconds = 0.36)
    paste(capture_output_lines(print(report)), collapse = " ")
  }
  expect_match(printed(1), "traded for time.* 160 ms on average.* 40 ms.*torchmem.collection_budget.*strings")
  expect_no_match(printed(c(5, 1, 0, 0, 0, 0, 0, 0)), "traded")
})

test_that("a tag takes the place of a later column of its name, in a log file too", {
  path <- withr::local_tempfile()
  with_mem_manage(log = path, {
    mem_step(postponed = "later", update_peak = 3)
    mem_epoch(eval_peak = "K2", train_peak = 0.5)
  })
  withr::local_pdf(NULL)
  for (source in list(NULL, path)) {
    epochs <- mem_report(source)
    steps <- mem_report(source, "step")
    expect_named(epochs, c(epoch_columns, "eval_peak", "train_peak"))
    expect_identical(c(epochs$train_peak, steps$update_peak), c(0.5, 3))
    expect_output(print(epochs), "K2 +0.5")
    expect_output(print(steps), "later +3")
    expect_identical(plot(epochs), epochs)
  }
})
