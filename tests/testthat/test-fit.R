test_that("a fit learns, and set.seed() reproduces it", {
  skip_without_native()
  run <- function() {
    withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = 30, batch_size = 8, learning_rate = 0.02))
  }
  fit <- run()
  expect_lt(fit$history$loss[[30]], fit$history$loss[[1]] / 10)
  expect_identical(run()$weights, fit$weights)
})

test_that("the default model is the tutorial's, and the loss is that of its forecasts", {
  skip_without_native()
  beams <- moving_beams(13)
  fit <- convlstm_fit(beams, epochs = 1, learning_rate = 1e-12, progress = FALSE)
  expect_equal(fit$architecture, new_architecture(1, c(64, 1), c(3, 3)))
  forecast <- predict(fit, beams[, 1:5, , , , drop = FALSE])
  expect_equal(fit$history$loss, mean((forecast - beams[, 6, , , , drop = FALSE])^2), tolerance = 1e-5)
})

test_that("it takes the steps of R torch's Adam on the whole batch, with clipping", {
  skip_unless_full()
  beams <- moving_beams(13)
  start <- as_convlstm_fit(nn_convlstm(1, c(64, 1), 3))
  module <- as_nn_module(start)
  optimizer <- torch::optim_adam(module$parameters)
  x <- torch::torch_tensor(beams)
  for (step in 1:3) {
    optimizer$zero_grad()
    torch::nnf_mse_loss(module(x[, 1:5, , , ]), x[, 6, , , ])$backward()
    torch::nn_utils_clip_grad_norm_(module$parameters, 0.001)
    optimizer$step()
  }
  for (device in intersect(test_devices, c("cpu", if (the$build$has_cuda) "cuda"))) {
    fit <- convlstm_fit(beams, resume = start, epochs = 3, clip = 0.001, device = device, progress = FALSE)
    expect_equal(fit$weights, as_convlstm_fit(module)$weights, tolerance = 10 * float_tolerance(device))
  }
})

test_that("a series equals its windows as samples, in any layout", {
  skip_without_native()
  series <- wave(8)
  samples <- aperm(vapply(1:5, function(i) series[i:(i + 3), , ], series[1:4, , ]), c(4, 1, 2, 3))
  run <- function(...) withr::with_seed(1, tiny_fit(...))
  fit <- run(series, window = 3)
  spatial <- run(aperm(series, 3:1), layout = c("x", "y", "time"), window = 3)
  expect_identical(spatial$weights, fit$weights)
  expect_identical(run(samples, layout = c("sample", "time", "height", "width"))$weights, fit$weights)
  expect_identical(
    run(array(samples[, 1:3, , ], c(5, 3, 1, 5, 8)), array(samples[, 4, , ], c(5, 1, 5, 8)))$weights,
    fit$weights
  )
  expect_identical(run(series, series, window = 3)$weights, fit$weights)
  expect_identical(
    predict(spatial, aperm(series, 3:1), horizon = 2),
    aperm(predict(fit, series, horizon = 2), 3:1)
  )
})

test_that("a longer horizon feeds each forecast back", {
  skip_without_native()
  series <- 280 + 10 * wave(8)
  fit <- tiny_fit(series, window = 3, scale = TRUE)
  two <- predict(fit, series, horizon = 2)
  series[1:7, , ] <- series[2:8, , ]
  series[8, , ] <- two[1, , ]
  expect_equal(predict(fit, series)[1, , ], two[2, , ], tolerance = 1e-6)
})

test_that("scaling and a head learn data in kelvin, from the training part alone", {
  skip_without_native()
  withr::local_seed(1)
  series <- 280 + 20 * wave(41)
  fit <- tiny_fit(
    series[1:40, , ],
    window = 3,
    scale = TRUE,
    validation = 0.25,
    hidden_dims = 8,
    epochs = 80,
    learning_rate = 0.02
  )
  expect_lt(mean(abs(predict(fit, series[1:40, , ])[1, , ] - series[41, , ])), 1)
  expect_equal(fit$data$x_scaling$centre, mean(series[1:30, , ]))
  expect_input_error(tiny_fit(series, window = 3), "between -1 and 1")
  expect_input_error(tiny_fit(wave(), window = 3, scale = TRUE, head = FALSE), "between -1 and 1")
  expect_warning(tiny_fit(series, window = 3, head = TRUE), class = "torchmem_warning_unscaled")
})

test_that("NA targets are left out of the loss, and cells that are always missing stay so", {
  skip_without_native()
  series <- wave(5)
  series[, 2, 3] <- NA
  series[5, 1, 1] <- NA
  for (loss in c("mse", "mae")) {
    fit <- tiny_fit(series, window = 3, loss = loss, epochs = 1, learning_rate = 1e-12)
    errors <- c(
      predict(fit, series[1:3, , ])[1, , ] - series[4, , ],
      predict(fit, series[2:4, , ])[1, , ] - series[5, , ]
    )
    expect_equal(fit$history$loss, mean(abs(errors)^(1 + (loss == "mse")), na.rm = TRUE), tolerance = 1e-5)
  }
  expect_equal(which(is.na(predict(fit, series, horizon = 2))), which(is.na(series[1:2, , ])))
  expect_input_error(predict(fit, series[, 1:4, ]), "\\(5, 8\\), not \\(4, 8\\)")
})

test_that("logical and integer arrays work, and cross-entropy gives probabilities", {
  skip_without_native()
  rain <- wave(4) > 0
  fit <- tiny_fit(rain, window = 3, loss = "cross_entropy", epochs = 1, learning_rate = 1e-12)
  p <- predict(fit, rain[1:3, , ] + 0L)[1, , ]
  expect_equal(fit$history$loss, -mean(log(ifelse(rain[4, , ], p, 1 - p))), tolerance = 1e-5)
  expect_input_error(tiny_fit(wave(), window = 3, loss = "cross_entropy"), "from 0 to 1")
})

test_that("early stopping keeps the weights that were best on the last samples", {
  skip_without_native()
  withr::local_seed(1)
  noise <- array(stats::runif(20 * 16, -1, 1), c(20, 4, 4))
  fit <- tiny_fit(
    noise,
    window = 2,
    hidden_dims = c(16, 1),
    validation = 0.05,
    patience = 5,
    epochs = 500,
    learning_rate = 0.05
  )
  best <- which.min(fit$history$validation_loss)
  expect_equal(c(fit$kept_epoch, nrow(fit$history)), c(best, best + 5))
  held_out <- mean((predict(fit, noise[1:19, , ])[1, , ] - noise[20, , ])^2)
  expect_equal(held_out, fit$history$validation_loss[[best]], tolerance = 1e-5)
})

test_that("a saved fit resumes as if it had never stopped", {
  skip_without_native()
  whole <- withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = 4, batch_size = 5, peephole = TRUE))
  path <- withr::local_tempfile()
  withr::local_seed(1)
  saveRDS(tiny_fit(wave(), window = 3, epochs = 2, batch_size = 5, peephole = TRUE), path)
  resumed <- convlstm_fit(wave(), resume = readRDS(path), epochs = 2, batch_size = 5, progress = FALSE)
  expect_identical(resumed[c("weights", "history")], whole[c("weights", "history")])
  expect_input_error(tiny_fit(wave(), resume = whole), "leave out `hidden_dims`")
})

test_that("a loss that turns NaN stops with the last good weights", {
  skip_without_native()
  good <- tiny_fit(wave(), window = 3, head = TRUE)
  expect_warning(
    fit <- convlstm_fit(wave(), resume = good, learning_rate = 1e38, batch_size = 1, progress = FALSE),
    "epoch 3",
    class = "torchmem_warning_diverged"
  )
  expect_identical(fit$weights, good$weights)
})

test_that("an interrupt keeps the epochs already done", {
  skip_without_native()
  record <- record_epoch
  local_mocked_bindings(record_epoch = function(trainer, run, ...) {
    record(trainer, run, ...)
    if (run$done == 3) rlang::interrupt()
  })
  run <- function(epochs) withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = epochs))
  expect_message(fit <- run(1000), "Interrupted after 3 epochs")
  local_mocked_bindings(record_epoch = record)
  expect_identical(fit$weights, run(3)$weights)
})

test_that("it works in forked and in separate workers", {
  skip_without_native()
  work <- function(seed) {
    withr::with_seed(
      seed,
      torchmem::convlstm_fit(torchmem::moving_beams(4), hidden_dims = c(16, 1), epochs = 2, progress = FALSE)
    )
  }
  environment(work) <- globalenv()
  losses <- function(fits) lapply(fits, function(fit) fit$history$loss)
  here <- losses(lapply(1:2, work))
  expect_equal(losses(parallel::mclapply(1:2, work, mc.cores = 2)), here, tolerance = 1e-5)
  expect_equal(losses(list(callr::r(work, list(1)))), here[1], tolerance = 1e-5)
})

test_that("bad data is refused, and an ambiguous shape is never guessed", {
  skip_without_native()
  series <- wave(6)
  expect_input_error(tiny_fit(1:10), "numeric or logical array")
  expect_input_error(tiny_fit(array("a", rep(2, 5))), "numeric or logical array")
  expect_input_error(tiny_fit(array(0, c(2, 0, 1, 3, 3))), "no empty dimension")
  expect_input_error(tiny_fit(array(0, c(2, 1, 1, 3, 3))), "at least 2 time steps")
  expect_input_error(tiny_fit(matrix(0, 3, 3)), "3 to 5 dimensions")
  expect_input_error(tiny_fit(array(0, 2:5)), "more than one thing")
  expect_input_error(tiny_fit(array(0, c(x = 4, y = 4, time = 9)), window = 2), "are named \\(x, y, time\\)")
  expect_input_error(tiny_fit(series), "`window` must be a smaller number, not NULL")
  expect_input_error(tiny_fit(series, window = 6), "not 6")
  expect_input_error(tiny_fit(series, layout = c("x", "x", "time"), window = 2), "each dimension")
  expect_input_error(tiny_fit(replace(series, 8, -Inf), window = 2), "x\\[2, 2, 1\\]` is -Inf")
  expect_input_error(tiny_fit(series * NA, window = 2), "all are NA")
  expect_input_error(tiny_fit(series, series[-1, , ], window = 2), "\\(6, 5, 8\\).* not \\(5, 5, 8\\)")
  expect_input_error(tiny_fit(hidden_dims = 4), "4 channels, but the target has 1")
  expect_input_error(tiny_fit(patience = 2), "`validation` must be above 0")
  expect_input_error(tiny_fit(validation = 0.99), "leave some")
  expect_input_error(tiny_fit(epochs = 0.5), "`epochs`")
  expect_input_error(tiny_fit(lr = 1), "Unknown argument: lr")
  expect_input_error(tiny_fit(device = "cuda:99"), "cuda:99")

  fit <- tiny_fit(series, window = 3)
  expect_input_error(predict(fit, series[1:2, , ]), "window of 3 steps, not 2")
  expect_input_error(predict(fit, series, horizon = 0), "`horizon`")
  expect_input_error(predict(replace(fit, "format_version", 2L), series), "format version 1, not 2")
  fit$weights[[1]] <- 1
  expect_input_error(predict(fit, series), "damaged")
})

test_that("a fit prints, summarises, plots and reports its memory", {
  skip_without_native()
  fit <- tiny_fit(wave(), window = 3, epochs = 5, validation = 0.2)
  expect_output(print(fit), "hidden sizes 3, 1: 592 weights\n5 epochs, completed\n.*validation loss")
  expect_output(print(summary(fit)), "3 x 3.*validation_loss")
  expect_equal(fit$example$truth, wave()[30, , ])
  withr::local_pdf(NULL)
  expect_identical(plot(fit, which = c("truth", "forecast", "loss", "memory")), fit)
  report <- mem_report(fit)
  expect_equal(report$loss, fit$history$loss)
  expect_equal(report$peak[[5]], report$peak[[2]])
  expect_equal(mem_diagnose(report)$cause, "healthy")
})

test_that("a fit converts to a module and back", {
  skip_unless_full()
  series <- 280 + wave(8)
  fit <- tiny_fit(series, window = 3, scale = TRUE, peephole = TRUE, circular = c(FALSE, TRUE), dilations = 2)
  module <- as_nn_module(fit)
  x <- torch::torch_tensor(array(series[6:8, , ], c(1, 3, 1, 5, 8)))
  expect_equal(c(tensor_values(module(x))), c(predict(fit, series)), tolerance = 1e-5)
  expect_identical(predict(as_convlstm_fit(module), series), predict(fit, series))
  expect_input_error(as_convlstm_fit(nn_convlstm(1, 2, 3, bidirectional = TRUE)), "one direction")
})
