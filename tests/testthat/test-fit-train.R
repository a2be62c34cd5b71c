test_that("early stopping keeps the weights that were best on the last samples", {
  skip_without_fits()
  withr::local_seed(1)
  noise <- array(stats::runif(20 * 16, -1, 1), c(20, 4, 4))
  fit <- suppressWarnings(
    classes = "torchmem_warning_useless",
    tiny_fit(
      noise,
      window = 2,
      hidden_dims = c(16, 1),
      validation = 0.05,
      patience = 5,
      epochs = 500,
      learning_rate = 0.05
    )
  )
  best <- which.min(fit$history$validation_loss)
  expect_equal(c(fit$kept_epoch, nrow(fit$history)), c(best, best + 5))
  held_out <- mean((predict(fit, noise[1:19, , ])[1, , ] - noise[20, , ])^2)
  expect_equal(held_out, fit$history$validation_loss[[best]], tolerance = 1e-5)
})

test_that("a saved fit resumes as if it had never stopped", {
  skip_without_fits()
  whole <- withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = 4, batch_size = 5, peephole = TRUE))
  path <- withr::local_tempfile()
  withr::local_seed(1)
  saveRDS(tiny_fit(wave(), window = 3, epochs = 2, batch_size = 5, peephole = TRUE), path)
  resumed <- convlstm_fit(wave(), resume = readRDS(path), epochs = 2, batch_size = 5, progress = FALSE)
  expect_identical(resumed[c("weights", "history")], whole[c("weights", "history")])
  expect_input_error(tiny_fit(wave(), resume = whole), "leave out `hidden_dims`")
})

test_that("the weights and the optimizer are copied to R once, however many epochs there are", {
  skip_without_fits()
  copies <- 0
  copy <- trainer_state
  local_mocked_bindings(trainer_state = function(...) {
    copies <<- copies + 1
    copy(...)
  })
  tiny_fit(wave(), window = 3, epochs = 5)
  expect_equal(copies, 1)
})

test_that("a loss that turns NaN stops with the last good weights", {
  skip_without_fits()
  good <- tiny_fit(wave(), window = 3, head = TRUE)
  error <- expect_error(
    convlstm_fit(wave(), resume = good, learning_rate = 1e37, batch_size = 1, progress = FALSE),
    "epoch 3",
    class = "torchmem_error_diverged"
  )
  expect_identical(error$fit$weights, good$weights)
})

test_that("an interrupt stops the caller too, and keeps the epochs already done", {
  skip_without_fits()
  record <- record_epoch
  local_mocked_bindings(record_epoch = function(run, ...) {
    record(run, ...)
    if (run$done == 3) rlang::interrupt()
  })
  run <- function(epochs) withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = epochs))
  fit <- interrupted_fit(run(1000), "Interrupted after 3 epochs")
  local_mocked_bindings(record_epoch = record)
  expect_identical(fit$weights, run(3)$weights)
})

test_that("resuming with patience never gives up the weights that it started from", {
  skip_without_fits()
  withr::local_seed(1)
  good <- tiny_fit(
    wave(),
    window = 3,
    scale = TRUE,
    hidden_dims = 4,
    epochs = 15,
    learning_rate = 0.05,
    validation = 0.2
  )
  fit <- convlstm_fit(
    wave(),
    resume = good,
    learning_rate = 30,
    validation = 0.2,
    patience = 2,
    progress = FALSE
  )
  expect_identical(
    fit[c("weights", "optimizer", "kept_epoch")],
    good[c("weights", "optimizer", "kept_epoch")]
  )
  expect_equal(nrow(fit$history), 17)
})

test_that("any error is an error, and keeps the epochs already done", {
  skip_without_fits()
  run <- function(epochs) withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = epochs))
  three <- run(3)
  real <- train_epoch
  failing <- function(message, after) {
    function(run, ...) {
      loss <- real(run, ...)
      if (run$done == after) stop(message) else loss
    }
  }
  out_of_memory <- "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000 bytes."
  for (case in list(c("failed", "reached elapsed time limit"), c("memory", out_of_memory))) {
    local_mocked_bindings(train_epoch = failing(case[[2]], 3))
    error <- expect_error(run(10), "after 3 epochs", class = "torchmem_error_stopped")
    expect_equal(inherits(error, "torchmem_error_memory"), case[[1]] == "memory")
    fit <- convlstm_last_fit()
    expect_identical(fit[c("weights", "optimizer", "history")], three[c("weights", "optimizer", "history")])
    expect_equal(check_fit(fit)$stopped, case[[1]])
    expect_identical(error$fit, fit)
  }

  local_mocked_bindings(train_epoch = failing("at once", 0))
  expect_error(run(10), "at once")
})

test_that("a failure after the last epoch loses only the picture", {
  skip_without_fits()
  local_mocked_bindings(with_example = function(...) stop("no room"))
  fit <- expect_error(tiny_fit(wave(), window = 3), "no room", class = "torchmem_error_stopped")$fit
  expect_equal(fit$stopped, "completed")
  expect_input_error(plot(fit), "before it made its example")
})

test_that("nothing grows with the number of epochs that are allowed", {
  skip_without_fits()
  withr::local_seed(1)
  before <- gc(reset = TRUE)["Vcells", "max used"]
  fit <- tiny_fit(
    wave(8),
    window = 3,
    epochs = .Machine$integer.max,
    validation = 0.3,
    patience = 1,
    learning_rate = 3
  )
  expect_equal(fit$stopped, "early")
  expect_lt(gc()["Vcells", "max used"] - before, 2^26)
})

test_that("under a limit, a fit and a forecast take fewer samples at a time, to the same result", {
  skip_without_native()
  beams <- moving_beams(8)
  run <- function() withr::with_seed(1, convlstm_fit(beams, epochs = 1, progress = FALSE))
  free <- run()
  forecast <- predict(free, beams)
  local_mem_manage(limit = live_bytes() + 24 * mib, device = "cpu")
  limited <- run()
  expect_gt(free$memory$peak, limited$memory$limit)
  expect_equal(limited$history, free$history, tolerance = 1e-5)
  expect_equal(limited$optimizer$mean, free$optimizer$mean, tolerance = 1e-4)
  expect_equal(predict(free, beams), forecast, tolerance = 1e-5)
})

test_that("the cosine schedule halves the second of two steps", {
  skip_without_fits()
  bias <- function(..., learning_rate = 1e-4) {
    withr::with_seed(1, tiny_fit(wave(), window = 3, learning_rate = learning_rate, ...))$weights[[4]]
  }
  first <- bias(epochs = 1)
  expect_equal(bias(schedule = "cosine") - first, (bias() - first) / 2, tolerance = 1e-2)
})

test_that("a batch job whose fit runs out of time exits with an error", {
  skip_without_fits()
  script <- withr::local_tempfile(lines = c(
    # R's compiler swallows an error that falls in it, and an install may have left the compiling to it.
    "compiler::enableJIT(0)",
    "beams <- torchmem::moving_beams(20)",
    "fit <- torchmem::convlstm_fit(beams, hidden_dims = c(16, 1), epochs = 1, progress = FALSE)",
    "setTimeLimit(elapsed = 2)",
    "tryCatch(",
    "  torchmem::convlstm_fit(beams, resume = fit, epochs = 1e9, progress = FALSE),",
    "  error = function(error) quit(status = 3)",
    ")"
  ))
  expect_equal(callr::rscript(script, show = FALSE, fail_on_status = FALSE, timeout = 120)$status, 3)
})

test_that("an update on few samples takes as many times fewer epochs, unless it is told", {
  skip_without_fits()
  fit <- tiny_fit(wave(53), window = 3)
  epochs_on <- function(steps, ...) nrow(convlstm_fit(wave(steps), resume = fit, progress = FALSE, ...)$history) - 2
  expect_equal(c(epochs_on(4), epochs_on(8), epochs_on(4, epochs = 7)), c(2, 10, 7))
  expect_equal(c(default_epochs(fit, 50), default_epochs(fit, 500), default_epochs(NULL, 1)), c(100, 100, 100))
})
