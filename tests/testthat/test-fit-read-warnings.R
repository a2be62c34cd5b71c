fill_warning <- function(x) {
  layout <- c("time", if (length(dim(x)) == 4) "channel", "height", "width")
  rlang::catch_cnd(warn_of_fill_values(new_view(x, layout), "x"), "torchmem_warning_fill_value")$message
}

test_that("a value that stands for missing data is named", {
  series <- 288 + wave(30, 8, 6)
  for (value in c(-9999, 1e20, 0)) {
    land <- series
    land[, 2, 3] <- value
    expect_match(fill_warning(land), paste0("holds ", format(value), ", far"), fixed = TRUE)
  }
  expect_match(fill_warning(replace(series, c(40, 700), -999)), "-999.*make it NA")
  # In a frame that is not among those looked at, and in one channel of two.
  expect_match(fill_warning(replace(288 + wave(3000, 8, 6), 2, -32768)), "-32768")
  two <- rich_data()$x
  two[, 2, 1, 1] <- 99
  expect_match(fill_warning(two), "holds 99")
  # Nor is it hidden by another channel that reaches further.
  two <- aperm(array(c(wave(1000), 1e5 * wave(1000)), c(1000, 5, 8, 2)), c(1, 4, 2, 3))
  expect_match(fill_warning(replace(two, 2, -999)), "holds -999")

  skip_without_fits()
  expect_warning(tiny_fit(land, window = 3, scale = TRUE), class = "torchmem_warning_fill_value")
})

test_that("real data are not taken for it", {
  withr::local_seed(1)
  rain <- array(stats::rbinom(60000, 1, 0.1) * stats::rlnorm(60000, sdlog = 1.5), c(100, 20, 30))
  rain[, 1, 1] <- 0
  for (x in list(rain, (wave() > 0) * 255, (wave() > 0.3) * (200 + wave()), rich_data()$x, wave() * 0)) {
    expect_null(fill_warning(x))
  }
})

test_that("a channel that never changes is forecast as it is, until it does change", {
  skip_without_fits()
  x <- array(1e-8, c(12, 2, 5, 8))
  x[, 1, , ] <- 288 + wave(12)
  fit <- tiny_fit(x, window = 3, scale = TRUE)
  expect_identical(unique(c(predict(fit, x, horizon = 3)[, 2, , ])), 1e-8)
  x[, 2, , ] <- wave(12)
  expect_gt(stats::sd(predict(convlstm_fit(x, resume = fit, epochs = 1, progress = FALSE), x)[, 2, , ]), 0)
})

test_that("cross-entropy starts at the base rate, and learns rare events", {
  skip_without_native()
  withr::local_seed(1)
  beams <- moving_beams(12)[, 4:6, , , , drop = FALSE]
  truth <- beams[, 3, , , , drop = FALSE]
  expect_equal(
    unmoved_fit(beams, loss = "cross_entropy")$weights$head.bias,
    stats::qlogis(mean(truth)),
    tolerance = 1e-5
  )
  fit <- tiny_fit(
    beams,
    loss = "cross_entropy",
    hidden_dims = 8,
    learning_rate = 0.03,
    epochs = 25,
    batch_size = 3
  )
  expect_gt(mean(predict(fit, beams[, 1:2, , , , drop = FALSE])[truth == 1] > 0.5), 0.8)
})

test_that("a fit that is no better than a constant says so", {
  skip_without_fits()
  withr::local_seed(1)
  rare <- array(stats::rbinom(400, 1, 0.1), c(25, 4, 4))
  expect_warning(
    fit <- tiny_fit(rare, window = 1, loss = "mae", head = TRUE, epochs = 20),
    "no better than a constant",
    class = "torchmem_warning_useless"
  )
  expect_output(print(fit), "no better than a constant")
  targets <- rare[-1, , ]
  rate <- mean(targets)
  constant <- function(...) unname(unmoved_fit(rare, window = 1, head = TRUE, ...)$constant_loss)
  expect_equal(constant(loss = "mae"), rate)
  expect_equal(constant(), rate * (1 - rate))
  expect_equal(constant(loss = "cross_entropy"), -rate * log(rate) - (1 - rate) * log(1 - rate))
  expect_equal(constant(quantiles = 0.99, calibration = 0), (0.5 * rate + 0.01 * (1 - rate)) / 2)
})
