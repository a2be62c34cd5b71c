# Two damped random walks, (time, channel, height, width). Their spread grows with the lead, and the second's
# steps are skewed.
walks <- function(steps = 90) {
  withr::local_seed(1)
  count <- steps * 30
  moves <- array(c(stats::rnorm(count), 5 * (stats::rexp(count) - 1)), c(steps, 5, 6, 2))
  aperm(apply(moves, 2:4, stats::filter, 0.8, "recursive"), c(1, 4, 2, 3))
}

band_levels <- c(0.05, 0.25, 0.5, 0.8, 0.95)

# It starts as persistence, with bands of one width at all leads.
walk_fit <- function(x = walks(), ..., learning_rate = 1e-12, epochs = 1) {
  withr::local_seed(1)
  tiny_fit(
    x,
    window = 1,
    horizon = 3,
    quantiles = band_levels,
    residual = TRUE,
    scale = TRUE,
    hidden_dims = 2,
    learning_rate = learning_rate,
    epochs = epochs,
    ...
  )
}

test_that("each quantile has its share of the held-out targets below it, at each lead and channel", {
  skip_without_fits()
  x <- walks()
  fit <- walk_fit(x, validation = 0.25, calibration = 0.25)
  below <- lapply(66:87, function(origin) {
    c(x[origin + 1:3, , , ]) <= predict(fit, x[origin, , , , drop = FALSE])
  })
  shares <- apply(Reduce(`+`, below) / length(below), c(5, 1, 2), mean)
  expect_lt(max(abs(shares - band_levels)[-3, , 1]), 0.005)
  expect_lt(max(abs(shares - band_levels)[c(1, 2, 5), , 2]), 0.005)
  expect_output(print(fit), "Bands calibrated on held-out errors")
})

test_that("calibrated bands cover new data, never cross, and leave the median alone", {
  skip_without_fits()
  x <- walks(150)
  fit <- walk_fit(x[1:90, , , ])
  learned <- walk_fit(x[1:90, , , ], calibration = 0)
  coverage <- function(fit) stats::na.omit(convlstm_score(fit, x)$coverage)
  expect_lt(max(abs(coverage(fit) - 0.9)), 0.04)
  expect_gt(max(abs(coverage(learned) - 0.9)), 0.05)
  expect_output(print(learned), "Bands not calibrated")
  expect_identical(fit$weights, learned$weights)
  expect_identical(predict(fit, x, quantiles = 0.5), predict(learned, x, quantiles = 0.5))

  fit$data$stretch[, -3, ] <- c(0, 40, 0.01, 3)
  expect_gte(min(apply(predict(fit, x), 1:4, diff)), 0)

  expect_message(further <- predict(fit, x, horizon = 5), "NA after lead 3", class = "torchmem_message_bands")
  expect_equal(apply(is.na(further), c(1, 5), mean), outer(1:5 > 3, 1:5 != 3, "*"), ignore_attr = TRUE)
  expect_no_message(predict(fit, x, horizon = 5, quantiles = 0.5))
})

test_that("the second fit learns nothing from the samples that calibrate it", {
  skip_without_fits()
  fit <- function(...) walk_fit(..., season = 4, batch_size = 100, learning_rate = 0.05, epochs = 3)
  second <- NULL
  measure <- measure_stretch
  local_mocked_bindings(measure_stretch = function(fit, ...) {
    second <<- fit
    measure(fit, ...)
  })
  x <- walks()
  fit(x)
  before <- second
  x[62:90, , , ] <- x[62:90, , , ] * 3
  fit(x)
  expect_equal(nrow(second$history), 3)
  expect_identical(second$weights, before$weights)
  expect_identical(second$data[c("season", "y_scaling")], before$data[c("season", "y_scaling")])
})

test_that("missing targets, those of no weight and a constant channel do not move the bands", {
  skip_without_fits()
  x <- walks()
  x[, 2, , ] <- 7
  stretch <- function(x, ...) walk_fit(x, validation = 0.4, ...)$data$stretch
  weights <- replace(matrix(1, 5, 6), 1, 0)
  wild <- x
  wild[70:90, 1, 1, 1] <- 40 * (-1)^(70:90)
  expect_equal(stretch(wild, weights = weights), stretch(x, weights = weights))
  x[50:90, 1, , ] <- NA
  expect_equal(stretch(x)[,, 1], matrix(1, 3, 5)) # nolint: commas_linter.
  expect_equal(unique(c(predict(walk_fit(x), x)[, 2, , , ])), 7)
})

test_that("a factor has the conformal rank, and ties do not close the bands of other cells", {
  expect_equal(conformal_factor(c(1:39, NA), rep(2, 40), 0.9), 18)
  expect_equal(conformal_factor(-(1:39), rep(-100, 39), 0.1), 0.36)
  dry <- rep(c(TRUE, FALSE), c(80, 20))
  expect_equal(conformal_factor(ifelse(dry, -1e-3, 4), ifelse(dry, 1e-3, 5), 0.75), 1)
})

test_that("bands that were measured in a calm period are widened by as much", {
  skip_without_fits()
  withr::local_seed(1)
  noise <- array(stats::rnorm(90 * 100), c(90, 10, 10))
  half_width <- function(spread) {
    withr::local_seed(2)
    fit <- quiet_fit(noise * spread, window = 1, quantiles = c(0.05, 0.95), hidden_dims = 1, epochs = 1)
    mean(apply(predict(fit, noise), 1:3, function(levels) diff(range(levels)) / 2))
  }
  expect_equal(half_width(1), stats::qnorm(0.95), tolerance = 0.05)
  calming <- rep(c(2, 1), c(60, 30))
  plain <- with_mocked_bindings(half_width(calming), calmness = function(...) 1)
  expect_equal(half_width(calming) / plain, sqrt(mean(calming^2)), tolerance = 0.05)
})

test_that("too few samples leave the bands as they were learned, with the reason", {
  skip_without_fits()
  expect_uncalibrated <- function(code, reason) {
    expect_message(
      fit <- code,
      paste0("(?s)not calibrated.*", reason),
      perl = TRUE,
      class = "torchmem_message_bands"
    )
    expect_false(is_calibrated(fit))
  }
  expect_uncalibrated(walk_fit(walks(20)), "`calibration` must hold out at least 10 samples, not 6")
  expect_uncalibrated(walk_fit(calibration = 0.99), "`calibration` must leave some")
  expect_no_message(walk_fit(walks(20), calibration = 0))
  expect_input_error(walk_fit(calibration = 1), "`calibration` must be")
  expect_input_error(tiny_fit(calibration = 0.2), "needs `quantiles`")
})

test_that("a resumed fit is calibrated on its validation part, or says that it keeps its factors", {
  skip_without_fits()
  x <- walks()
  fit <- walk_fit(x[1:60, , , ])
  resume <- function(...) {
    convlstm_fit(x, resume = fit, epochs = 1, learning_rate = 1e-12, progress = FALSE, ...)
  }
  expect_message(kept <- resume(), "keep the calibration of `resume`")
  expect_identical(kept$data$stretch, fit$data$stretch)
  expect_false(is_calibrated(resume(calibration = 0)))
  expect_equal(
    predict(resume(validation = 0.25), x, quantiles = c(0.05, 0.95)),
    predict(walk_fit(x, validation = 0.25, calibration = 0.25), x, quantiles = c(0.05, 0.95)),
    tolerance = 1e-4
  )
})

test_that("an interrupt or an error in the second fit does not lose the first", {
  skip_without_fits()
  learned <- walk_fit(calibration = 0)
  train <- train_epoch
  trouble <- rlang::interrupt
  local_mocked_bindings(train_epoch = function(run, rows, settings) {
    if (length(rows) < 87) {
      trouble()
    }
    train(run, rows, settings)
  })
  interrupted <- interrupted_fit(walk_fit(), "Interrupted")
  trouble <- function() stop("the disk is full")
  failed <- expect_error(walk_fit(), "the disk is full", class = "torchmem_error_stopped")$fit
  expect_identical(predict(interrupted, walks()), predict(learned, walks()))
  expect_identical(predict(failed, walks()), predict(learned, walks()))
})

test_that("factors that would cross the bands, or do not suit the fit, are refused", {
  fit <- readRDS(test_path("fixtures", "fit-2.rds"))$fit
  stretch <- fit$data$stretch
  expect_true(is_calibrated(fit))
  for (damaged in list(
    replace(stretch, 1, -1),
    replace(stretch, 1, NA),
    stretch * 2,
    stretch[-1, , ],
    NULL
  )) {
    fit$data["stretch"] <- list(damaged)
    expect_input_error(check_fit(fit), "damaged: `\\$data\\$stretch`")
  }
})

test_that("a module has the fit's bands, beyond its horizon too, and its state dict carries them", {
  skip_without_torch()
  x <- walks()
  fit <- walk_fit(x)
  module <- as_nn_module(walk_fit(x, calibration = 0))
  module$load_state_dict(as_nn_module(fit)$state_dict())
  last <- torch::torch_tensor(x[90, , , , drop = FALSE])$unsqueeze(1)
  expected <- suppressMessages(predict(fit, x, horizon = 4))
  expect_equal(c(tensor_values(module(last, horizon = 4))), c(expected), tolerance = 1e-5)
  expect_equal(suppressMessages(predict(as_convlstm_fit(module), x, horizon = 4)), expected, tolerance = 1e-5)
})
