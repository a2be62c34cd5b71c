test_that("a gap keeps the last valid value, and the network is told how old that is", {
  filled <- fill_gaps(list(c(NA, 1), c(2, NA), c(NA, NA), c(4, NA)))
  expect_equal(filled$frames, list(c(NA, 1), c(2, 1), c(2, 1), c(4, 1)))
  expect_equal(filled$staleness, list(c(1, 0), c(0, 0.5), c(0.5, 0.75), c(0, 0.875)))

  skip_without_fits()
  x <- wave(12)
  x[7:12, 2, 3] <- NA
  fit <- unmoved_fit(x, window = 2, residual = TRUE)
  expect_equal(predict(fit, x)[1, 2, 3], x[6, 2, 3], tolerance = 1e-6)
  expect_equal(fit$architecture$input_dim, 2)
  scores <- convlstm_hindcast(fit, `[<-`(wave(14), 1:12, , , x))
  expect_equal(scores$baselines$persistence[1, 1, 1, 2, 3], x[6, 2, 3])
})

test_that("forecasts and bands keep to their bounds, which rain has by default", {
  skip_without_fits()
  withr::local_seed(1)
  rain <- array(pmax(stats::rnorm(40 * 20), 0), c(40, 4, 5))
  bands <- function(x, ...) {
    predict(quiet_fit(x, quantiles = c(0.01, 0.99), calibration = 0, hidden_dims = 2, epochs = 1, ...), x)
  }
  expect_equal(min(bands(rain)), 0)
  expect_lt(min(bands(rain, bounds = c(-Inf, Inf))), 0)
  expect_equal(range(bands(pmin(rain, 0.5), bounds = c(0, 0.5))), c(0, 0.5), tolerance = 0.3)
  expect_null(quiet_fit(280 + rain, epochs = 1)$data$bounds)
  expect_input_error(bands(rain, bounds = c(0, 1)), "within `bounds`")
  expect_input_error(bands(rain, bounds = c(1, 0)), "rising order")
})

test_that("the module goes through the same steps as predict()", {
  skip_without_torch()
  withr::local_seed(1)
  x <- pmax(wave(40) + cospi(1:40 / 2.5) + stats::rnorm(1600, sd = 0.1), 0)
  x[sample(1600, 100)] <- NA
  x[38, , ] <- 0.5 # the module sees no further back
  classes <- array(factor(x > 0.3), dim(x), NULL)
  for (y in list(NULL, 2 * x, rowMeans(x[, 1:2, ], na.rm = TRUE), classes, factor(1:40 %% 3))) {
    quantiles <- if (is.numeric(y %||% x)) 0.9
    fit <- quiet_fit(
      x,
      y,
      window = 3,
      horizon = 2,
      season = 5,
      patch = 2,
      hidden_dims = 3,
      epochs = 3,
      quantiles = quantiles
    )
    if (!is.null(fit$data$baseline)) {
      fit$data$baseline$trust <- c(0.3, 0.8)
    }
    module <- as_nn_module(fit)
    out <- tensor_values(module(torch::torch_tensor(array(x[38:40, , ], c(1, 3, 1, 5, 8))), start = 38))
    expected <- predict(fit, x, type = if (is.numeric(y %||% x)) "response" else "prob")
    if (identical(y, classes)) {
      expected <- aperm(expected, c(1, 4, 2, 3))
    }
    expect_equal(c(out), unname(c(expected)), tolerance = 1e-4)
    expect_equal(predict(as_convlstm_fit(module), x), predict(fit, x), tolerance = 1e-5)
  }
})
