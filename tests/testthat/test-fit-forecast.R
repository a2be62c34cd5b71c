as_samples <- function(series, steps) {
  starts <- seq_len(nrow(series) - steps + 1)
  windows <- vapply(starts, function(i) series[i - 1 + seq_len(steps), , ], series[seq_len(steps), , ])
  array(aperm(windows, c(4, 1, 2, 3)), c(length(starts), steps, 1, dim(series)[2:3]))
}

test_that("with a horizon, the loss is that of all leads, however the targets are given", {
  skip_without_fits()
  samples <- as_samples(wave(9), 5)
  inputs <- samples[, 1:2, , , , drop = FALSE]
  targets <- samples[, 3:5, , , , drop = FALSE]
  run <- function(...) withr::with_seed(1, tiny_fit(...))
  fit <- run(samples, horizon = 3)
  expect_identical(run(inputs, targets)$weights, fit$weights)
  expect_identical(run(wave(9), window = 2, horizon = 3)$weights, fit$weights)

  still <- unmoved_fit(samples, horizon = 3, head = TRUE)
  expect_equal(still$history$loss, mean((predict(still, inputs) - targets)^2), tolerance = 1e-5)
  expect_equal(predict(fit, inputs, horizon = 7)[, 1:3, , , , drop = FALSE], predict(fit, inputs))
})

test_that("the state is carried from lead to lead", {
  skip_without_fits()
  fit <- tiny_fit(wave(9), window = 2, horizon = 2)
  # Without the channel that marks forecasts, a second lead is the first of a longer window.
  fit$weights[[1]][, 2, , ] <- 0
  samples <- as_samples(wave(9), 3)
  two <- predict(fit, samples[, 1:2, , , , drop = FALSE], layout = all_dimensions)
  samples[, 3, , , ] <- two[, 1, , , ]
  expect_equal(predict(fit, samples, layout = all_dimensions)[, 1, , , ], two[, 2, , , ], tolerance = 1e-5)
})

test_that("a residual fit starts as persistence, which is taught the truth at first", {
  skip_without_fits()
  series <- wave(9)
  error_at <- function(lead, back) mean((series[2:6 + lead, , ] - series[2:6 + lead - back, , ])^2)
  start <- function(...) unmoved_fit(series, window = 2, horizon = 3, residual = TRUE, patch = 3, ...)
  expect_equal(predict(start(), series), series[c(9, 9, 9), , ], tolerance = 1e-6)
  expect_equal(start()$history$loss, mean(mapply(error_at, 1:3, 1:3)), tolerance = 1e-5)
  expect_equal(start(teacher_epochs = 1)$history$loss, mean(mapply(error_at, 1:3, 1)), tolerance = 1e-5)

  withr::local_seed(1)
  expect_equal(mean(!is.na(draw_teaching(5000, 2, done = 3, teacher_epochs = 4))), 0.25, tolerance = 0.1)
  expect_null(draw_teaching(5, 2, done = 4, teacher_epochs = 4))
})

test_that("the truth is withdrawn batch by batch, and a resumed fit goes on from there", {
  skip_without_fits()
  seen <- NULL
  local_mocked_bindings(draw_teaching = function(samples, leads, done, teacher_epochs) {
    seen <<- c(seen, done)
    NULL
  })
  fit <- tiny_fit(wave(11), window = 2, horizon = 2, batch_size = 2, epochs = 1)
  convlstm_fit(wave(11), resume = fit, batch_size = 4, epochs = 1, progress = FALSE)
  expect_equal(seen, c(0, 0.25, 0.5, 0.75, 1, 1.5))
})

test_that("training and validation share no target", {
  span <- new_span(window = 3, horizon = 4, count = 20, is_series = TRUE)
  rows <- split_rows(span, 0.25, "validation")
  targets <- lapply(rows, function(rows) unique(c(outer(rows, 3 + 1:4, "+"))))
  expect_setequal(targets$train, 4:18)
  expect_setequal(targets$validation, 19:26)
})

test_that("the season is learned from the training part, and added back in the right phase", {
  skip_without_fits()
  series <- 20 + wave(22) + 5 * (1:22 %% 3)
  series[18:22, , ] <- series[18:22, , ] + 1
  fit <- unmoved_fit(series, window = 2, season = 3, residual = TRUE, validation = 0.25)
  normal <- function(time) apply(series[seq((time - 1) %% 3 + 1, 17, by = 3), , ], 2:3, mean)
  forecast <- predict(fit, series, horizon = 2)
  expect_equal(forecast[2, , ], series[22, , ] - normal(22) + normal(24), tolerance = 1e-6)
  expect_identical(predict(fit, series[20:22, , ], horizon = 2, start = 20), forecast)
  expect_input_error(predict(fit, series[20:22, , ]), "Give `start`")
  expect_input_error(convlstm_fit(series[-1, , ], resume = fit), "Give `start`")
  expect_equal(season_phase(c(1, 366, 367, 1462), 365.25), c(1, 365, 1, 1))
})

test_that("what is known ahead bears on the frame of its own time, and on no earlier one", {
  skip_without_fits()
  data <- rich_data()
  fit <- rich_fit(data)
  future <- rich_future(data, 1:19)
  forecast <- function(future) predict(fit, data$x, future = future, quantiles = 0.5)
  changed_leads <- function(other) {
    unname(which(apply(forecast(other) != forecast(future), 1, any, na.rm = TRUE)))
  }
  expect_equal(changed_leads(set_fields(future, index = replace(future$index, 18, 9))), 2:3)
  expect_equal(changed_leads(set_fields(future, wind = replace(future$wind, 19, 9))), 3)
  expect_equal(changed_leads(rev(future)), integer())

  expect_input_error(forecast(NULL), "the 2 inputs")
  expect_input_error(forecast(rich_future(data, 17:19)), "shape \\(19\\).* not \\(3\\)")
  expect_input_error(
    forecast(stats::setNames(future, c("index", "rain"))),
    "needs `future\\$index` and `future\\$wind`"
  )
  expect_input_error(forecast(set_fields(future, wind = future$index)), "as grids")
})

test_that("a fit learns from static fields and from what is known ahead", {
  skip_without_native()
  withr::local_seed(1)
  forcing <- stats::rnorm(43)
  height <- matrix(stats::runif(24, 0, 2000), 4)
  truth <- outer(forcing, height * 0, "+") + rep(height / 500, each = 43)
  fit <- tiny_fit(
    truth[1:40, , ] * 0,
    truth[1:40, , ],
    window = 1,
    horizon = 3,
    static = height,
    future = data.frame(forcing = forcing[1:40]),
    scale = TRUE,
    hidden_dims = 8,
    kernel_sizes = 1,
    epochs = 40,
    batch_size = 8,
    learning_rate = 0.03
  )
  expect_lt(mean(abs(predict(fit, truth[1:40, , ] * 0, future = forcing) - truth[41:43, , ])), 0.25)
  expect_input_error(tiny_fit(wave(), window = 2, static = height), "`static` must have shape \\(5, 8\\)")
})

test_that("quantiles never cross, have the pinball loss, and find the spread of noise", {
  skip_without_fits()
  withr::local_seed(1)
  noise <- array(stats::rnorm(2 * 900), c(2, 30, 30))
  levels <- c(0.05, 0.3, 0.5, 0.95)
  still <- unmoved_fit(noise, window = 1, quantiles = c(0.95, 0.05, 0.3), calibration = 0)
  bands <- predict(still, noise[1, , , drop = FALSE])
  expect_equal(dimnames(bands)$quantile, as.character(levels))
  error <- c(noise[2, , ]) - bands
  expect_equal(still$history$loss, mean(error * (rep(levels, each = 900) - (error < 0))), tolerance = 1e-5)
  expect_equal(c(predict(still, noise, quantiles = 0.3)), c(predict(still, noise)[,,, 2])) # nolint: commas_linter.
  expect_input_error(predict(still, noise, quantiles = 0.4), "among those")

  still$weights$head.weight <- 1000 * still$weights$head.weight
  expect_true(all(apply(predict(still, noise), 1:3, diff) >= 0))

  skip_without_native()
  fit <- suppressWarnings(tiny_fit(
    noise,
    window = 1,
    quantiles = levels,
    calibration = 0,
    hidden_dims = 1,
    epochs = 80,
    learning_rate = 0.05
  ))
  expect_equal(unname(apply(predict(fit, noise), 4, mean)), stats::qnorm(levels), tolerance = 0.1)
})

test_that("weights, in each form, give the weighted mean of the loss", {
  skip_without_fits()
  series <- wave(6)
  series[4, 1, 1] <- NA
  last_valid <- replace(series, is.na(series), series[3, 1, 1])
  squares <- (series[2:6, , ] - last_valid[1:5, , ])^2
  loss <- function(weights) {
    unmoved_fit(series, window = 1, residual = TRUE, weights = weights, batch_size = 2)
  }
  cells <- matrix(1:40, 5)
  expect_equal(
    loss(cells)$history$loss,
    stats::weighted.mean(squares, rep(cells, each = 5), na.rm = TRUE),
    tolerance = 1e-5
  )
  heavy <- function(values) 1 + 9 * (values > 0.2)
  expected <- stats::weighted.mean(squares, heavy(series[2:6, , ]), na.rm = TRUE)
  expect_equal(
    c(loss(heavy)$history$loss, loss(heavy(series))$history$loss),
    rep(expected, 2),
    tolerance = 1e-5
  )

  expect_input_error(loss(-cells), "not negative")
  expect_input_error(loss("area"), "longitude and latitude")
  expect_input_error(loss(t(cells)), "shape \\(5, 8\\)")
  expect_input_error(loss(function(values) 1), "each of the 240 values")
  expect_input_error(convlstm_fit(series, resume = loss(cells)), "give them again")
})

test_that("patches put each pixel back where it came from", {
  skip_without_fits()
  series <- array(stats::runif(2 * 2 * 5 * 7, -0.01, 0.01), c(2, 2, 5, 7))
  fit <- unmoved_fit(series, window = 1, patch = 3, hidden_dims = 18, kernel_sizes = 1)
  # Open gates, and a cell that takes its own input channel: h is tanh(tanh(x)), which is nearly x.
  fit$weights$cell_list.0.conv.weight[] <- rbind(matrix(0, 54, 36), diag(1, 18, 36))
  fit$weights$cell_list.0.conv.bias <- rep(c(20, 0), c(54, 18))
  fit$weights$head.weight[] <- diag(18)
  fit$weights$head.bias[] <- 0
  expect_equal(predict(fit, series), series[2, , , , drop = FALSE], tolerance = 1e-3)
})
