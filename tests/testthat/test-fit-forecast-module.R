test_that("a fit converts to a module and back", {
  skip_without_torch()
  series <- 280 + wave(8)
  fit <- tiny_fit(series, window = 3, scale = TRUE, peephole = TRUE, circular = c(FALSE, TRUE), dilations = 2)
  module <- as_nn_module(fit)
  x <- torch::torch_tensor(array(series[6:8, , ], c(1, 3, 1, 5, 8)))
  expect_equal(c(tensor_values(module(x))), c(predict(fit, series)), tolerance = 1e-5)
  expect_identical(predict(as_convlstm_fit(module), series), predict(fit, series))
  expect_input_error(as_convlstm_fit(nn_convlstm(1, 2, 3, bidirectional = TRUE)), "one direction")
})

test_that("a module that forecasts several leads can be traced, also in float64", {
  skip_without_torch()
  module <- as_nn_module(tiny_fit(wave(9), window = 3, horizon = 3, cell = "gru", patch = 2, residual = TRUE))
  x <- torch::torch_randn(2, 3, 1, 5, 8)
  expected <- module(x + 1)
  expect_close(aged_trace(module, x)(x + 1), expected)
  expect_close(module$to(dtype = torch::torch_float64())((x + 1)$to(dtype = torch::torch_float64())), expected)
})

test_that("a module forecasts what predict() does, with every option", {
  skip_without_torch()
  data <- rich_data()
  fit <- rich_fit(data)
  module <- as_nn_module(fit)
  batch <- function(values) torch::torch_tensor(array(values, c(1, dim(values) %||% length(values))))
  x <- batch(data$x[15:16, , , ])
  future <- lapply(rich_future(data, 15:19), batch)
  expected <- predict(fit, data$x, future = rich_future(data, 1:19))
  actual <- tensor_values(module(x, future = rev(future), start = 15))
  expect_equal(dim(actual), c(1, 3, 2, 5, 7, 3))
  expect_equal(actual[!is.na(expected)], expected[!is.na(expected)], tolerance = 1e-6)
  expect_identical(predict(as_convlstm_fit(module), data$x, future = rich_future(data, 1:19)), expected)
  traced <- aged_trace(holding(module, function(inner, x) inner(x, future = future, start = 15)), x)
  expect_equal(tensor_values(traced(x)), actual, tolerance = 1e-6)

  expect_input_error(module(x, future = future), "`start` must have one position")
  expect_input_error(module(x, start = 15), "the 2 inputs")
  expect_input_error(module(x, future = future, start = 15, horizon = 2), "\\(1, 4, 1\\), not \\(1, 5\\)")
  expect_input_error(module(x[,,, 1:4, ], future = future, start = 15), "grid must be its own") # nolint: commas_linter.
})

test_that("a one-step module slides its window, as predict() does", {
  skip_without_torch()
  series <- 280 + wave(8)
  fit <- tiny_fit(series, window = 3, scale = TRUE)
  out <- as_nn_module(fit)(torch::torch_tensor(array(series[6:8, , ], c(1, 3, 1, 5, 8))), horizon = 4)
  expect_equal(c(tensor_values(out)), c(predict(fit, series, horizon = 4)), tolerance = 1e-6)
})

test_that("a state dict brings its scaling and climatology into the fit", {
  skip_without_torch()
  fit_of <- function(series) tiny_fit(series, window = 3, season = 4)
  series <- 288 + wave(12)
  a <- fit_of(series)
  b <- as_nn_module(fit_of(1000 + 5 * wave(12)))
  b$load_state_dict(as_nn_module(a)$state_dict())
  expect_equal(predict(as_convlstm_fit(b), series, start = 1), predict(a, series), tolerance = 1e-6)
})

test_that("a module refuses other channels, and one that has diverged is no fit", {
  skip_without_torch()
  module <- as_nn_module(tiny_fit(array(stats::runif(360), c(6, 3, 4, 5)), window = 2, scale = TRUE))
  expect_input_error(module(torch::torch_ones(1, 2, 1, 4, 5)), "with 3 channels, not \\(1, 2, 1, 4, 5\\)")
  expect_input_error(module(torch::torch_ones(2, 3, 4, 5)), "batch, time, channel")
  torch::with_no_grad(module$head$bias$fill_(NaN))
  expect_input_error(as_convlstm_fit(module), "`module` is damaged: `\\$weights`")
})
