test_that("a fit learns, and set.seed() reproduces it", {
  skip_without_fits()
  run <- function() {
    withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = 30, batch_size = 8, learning_rate = 0.02))
  }
  fit <- run()
  expect_lt(fit$history$loss[[30]], fit$history$loss[[1]] / 10)
  expect_identical(run()$weights, fit$weights)
})

test_that("the default model is the tutorial's, and the loss is that of its forecasts", {
  skip_without_fits()
  beams <- moving_beams(13)
  fit <- convlstm_fit(beams, epochs = 1, learning_rate = 1e-12, progress = FALSE)
  expect_equal(fit$architecture, new_architecture(1, c(64, 1), c(3, 3)))
  forecast <- predict(fit, beams[, 1:5, , , , drop = FALSE])
  expect_equal(fit$history$loss, mean((forecast - beams[, 6, , , , drop = FALSE])^2), tolerance = 1e-5)
})

test_that("it takes the steps of R torch's Adam on the whole batch, with clipping", {
  skip_without_torch()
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
  for (device in test_devices) {
    fit <- convlstm_fit(beams, resume = start, epochs = 3, clip = 0.001, device = device, progress = FALSE)
    expect_equal(fit$weights, as_convlstm_fit(module)$weights, tolerance = 10 * float_tolerance(device))
  }
})

test_that("a series equals its windows as samples, in any layout", {
  skip_without_fits()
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
  skip_without_fits()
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
  skip_without_fits()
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
  skip_without_fits()
  rain <- wave(4) > 0
  fit <- tiny_fit(rain, window = 3, loss = "cross_entropy", epochs = 1, learning_rate = 1e-12)
  p <- predict(fit, rain[1:3, , ] + 0L)[1, , ]
  expect_equal(fit$history$loss, -mean(log(ifelse(rain[4, , ], p, 1 - p))), tolerance = 1e-5)
  expect_input_error(tiny_fit(wave(), window = 3, loss = "cross_entropy"), "from 0 to 1")
})

test_that("bad data is refused, and an ambiguous shape is never guessed", {
  skip_without_fits()
  series <- wave(6)
  expect_input_error(tiny_fit(1:10), "numeric or logical array")
  expect_input_error(tiny_fit(array("a", rep(2, 5))), "numeric or logical array")
  expect_input_error(tiny_fit(array(0, c(2, 0, 1, 3, 3))), "no empty dimension")
  expect_input_error(tiny_fit(array(0, c(2, 1, 1, 3, 3))), "at least 2 time steps")
  expect_input_error(tiny_fit(matrix(0, 3, 3)), "3 to 5 dimensions")
  expect_input_error(tiny_fit(array(0, 2:5)), "more than one thing")
  expect_input_error(tiny_fit(array(0, c(x = 4, y = 4, z = 9)), window = 2), "are named \\(x, y, z\\)")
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
  expect_input_error(predict(replace(fit, "format_version", 4L), series), "format version from 1 to 3, not 4")
  fit$weights[[1]] <- 1
  expect_input_error(predict(fit, series), "damaged")
})

test_that("without LibTorch and without R torch, a fit says so at the call", {
  build <- the$build
  withr::defer(the$build <- build)
  the$build[c("linked", "lantern", "has_torch")] <- FALSE
  saved <- readRDS(test_path("fixtures", "saved-1.rds"))
  expect_error(convlstm_fit(moving_beams(2)), "install_torch", class = "torchmem_error_build")
  expect_error(predict(saved$fit, saved$series), "install_torch", class = "torchmem_error_build")
  expect_error(convlstm_score(saved$fit, saved$series), "install_torch", class = "torchmem_error_build")
})

test_that("options that make no sense, alone or together, are refused", {
  skip_without_fits()
  fit <- function(..., x = wave(12), window = 3) tiny_fit(x, window = window, ...)
  expect_input_error(fit(horizon = 10), "leave 10 more")
  expect_input_error(fit(horizon = 4, validation = 0.5), "leave some")
  expect_input_error(fit(season = 1), "period of at least 2")
  expect_input_error(fit(season = 7), "two cycles to train on, 14 frames, not 12")
  expect_input_error(tiny_fit(season = 2), "one series")
  expect_input_error(fit(start = 2), "there is none")
  expect_input_error(fit(quantiles = c(0, 0.5)), "between 0 and 1")
  expect_input_error(fit(quantiles = 0.9, loss = "mae"), "leave out `loss`")
  expect_input_error(fit(patch = 2, head = FALSE), "must be TRUE with `patch`")
  expect_input_error(fit(patch = 9), "no larger than the grid")
  expect_input_error(fit(patch = NA), "`patch`")
  expect_input_error(fit(patch = 3, circular = c(FALSE, TRUE)), "divide each axis that wraps")
  expect_input_error(fit(x = wave(12) > 0, residual = TRUE, loss = "cross_entropy"), "leave out `residual`")
  expect_input_error(fit(schedule = "linear"), "`schedule`")
  expect_input_error(fit(y = wave(11)), "shape \\(12, 5, 8\\), for \\(time, height, width\\)")
  expect_input_error(
    tiny_fit(y = wave(6)),
    "shape \\(6, any, 24, 24\\), for \\(sample, channel, height, width\\)"
  )
  expect_input_error(tiny_fit(y = moving_beams(6), horizon = 2), "each of the 2 leads, not 6")
  expect_input_error(convlstm_fit(wave(), resume = fit(), horizon = 2), "leave out `horizon`")
})
