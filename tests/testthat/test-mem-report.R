test_that("epochs and steps get rows, with the user's columns", {
  with_mem_manage(
    for (epoch in 1:2) {
      mem_step(length = 10 * epoch)
      mem_step(note = "{not code}")
      mem_epoch(loss = 1 / epoch)
    }
  )
  epochs <- mem_report()
  expect_named(epochs, c(epoch_columns, "train_peak", "eval_peak", "loss"))
  expect_equal(
    as.list(epochs[c("epoch", "steps", "loss")]),
    list(epoch = 1:2, steps = c(2, 2), loss = c(1, 0.5))
  )
  steps <- mem_report(by = "step", reset = TRUE)
  expect_equal(steps$epoch, c(1, 1, 2, 2))
  expect_equal(steps$length, c(10, NA, 20, NA))
  expect_output(print(steps), "{not code}", fixed = TRUE)
  withr::local_pdf(NULL)
  expect_identical(plot(epochs), epochs)
  expect_output(print(mem_report()), "No epochs yet")
  expect_input_error(plot(mem_report()), "no steps or epochs")
})

test_that("each step has its exact peak, and a tag goes to the step that backward closed", {
  skip_unless_full()
  weight <- torch::torch_ones(1, requires_grad = TRUE)
  before <- live_bytes()
  with_mem_manage(
    for (size in c(40, 90, 50)) {
      new_mib(size)
      weight$exp()$backward()
      mem_step(size = size)
      mem_epoch(loss = weight)
    }
  )
  steps <- mem_report(by = "step", device = "cpu")
  expect_equal(round((as.double(steps$peak) - before) / mib), steps$size)
  expect_equal(mem_report(device = "cpu")$peak, steps$peak)
  expect_equal(mem_report(device = "cpu")$loss, c(1, 1, 1))
})

test_that("a long run keeps a bounded log", {
  skip_on_cran()
  mem_report(reset = TRUE)
  count <- 3 * 8192
  for (step in seq_len(count)) {
    mem_step(number = step)
  }
  steps <- mem_report(by = "step")
  expect_lte(nrow(steps), 8192)
  expect_equal(sum(steps$steps), count)
  expect_equal(steps$number, steps$step)
  expect_lte(length(the$log$tags), 8192)
  expect_output(print(mem_report(by = "step", reset = TRUE)), "rows. Use print")
})

test_that("a report says whether its loop was managed, whatever collected in it", {
  mem_report(reset = TRUE)
  mem_release()
  mem_step()
  expect_output(print(mem_report(by = "step")), "not managed")
  with_mem_manage(mem_epoch())
  expect_output(print(mem_report()), "\\(managed")
})

test_that("closing an epoch copies none of the earlier ones", {
  mem_report(reset = TRUE)
  mem_epoch()
  store <- the$log$epochs
  mem_epoch(loss = 2)
  expect_length(store, 2)
  expect_equal(mem_report()$loss, c(NA, 2))
})

test_that("bad values are refused", {
  expect_input_error(mem_epoch(1), "a name of its own")
  expect_input_error(mem_epoch(peak = 1), "its own column \"peak\"")
  expect_input_error(mem_step(size = 1:2), "`size` must be a single value")
  expect_input_error(mem_report(by = "day"), "not \"day\"")
  expect_input_error(mem_report(1), "must be a fit")
})

test_that("what was spilled is printed only if there was any, and a tag may take its name", {
  with_mem_manage(mem_step())
  steps <- mem_report(by = "step")
  expect_equal(as.double(steps$spilled), 0)
  expect_no_match(capture_output(print(steps)), "spilled")
  steps$spilled <- new_bytes(3 * mib)
  expect_output(print(steps), "(?s)spilled.*3.00 MiB", perl = TRUE)
  with_mem_manage(mem_step(spilled = "milk"))
  expect_equal(mem_report(by = "step")$spilled, "milk")
})

test_that("a luz fit's report has its own epochs, and one peak with its validation in it", {
  skip_unless_full()
  skip_if_not_installed("luz")
  fit_on <- function(rows, epochs) {
    setup <- luz::setup(torch::nn_linear, loss = torch::nnf_mse_loss, optimizer = torch::optim_adam)
    as_loader <- function(rows) {
      batch <- list(torch::torch_ones(rows, 64), torch::torch_ones(rows, 64))
      batches <- torch::dataset(
        initialize = function() NULL,
        .getbatch = function(i) batch,
        .length = function() 1,
        parent_env = environment()
      )
      torch::dataloader(batches())
    }
    luz::fit(
      luz::set_hparams(setup, in_features = 64, out_features = 64),
      as_loader(8),
      valid_data = as_loader(rows),
      epochs = epochs,
      callbacks = list(luz_callback_memory(device = "cpu")),
      accelerator = luz::accelerator(cpu = TRUE),
      verbose = FALSE
    )
  }
  local_mem_manage(device = "cpu", reset = TRUE)
  fit_on(8, 3)
  fitted <- fit_on(2^15, 1)
  report <- mem_report(fitted)
  expect_equal(c(report[c("epoch", "steps")]), list(epoch = 1, steps = 1))
  expect_equal(mem_report(fitted, "step")$step, 1)
  expect_equal(report$eval_peak, report$peak)
  expect_gte(as.double(report$eval_peak - report$train_peak), 8 * mib)
  expect_equal(nrow(mem_report(device = "cpu")), 4)
  expect_equal(max(with_epoch_peaks(memory_trace(report), report)$peak), as.double(report$peak))
  expect_match(mem_diagnose(report)$evidence, paste("peak was", format(report$peak)), fixed = TRUE, all = FALSE)
})
