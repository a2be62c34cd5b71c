test_that("an array's own names say what its dimensions are, in a fit and in a forecast", {
  skip_without_fits()
  series <- wave(8, 8, 8)
  run <- function(...) withr::with_seed(1, tiny_fit(..., window = 3))
  fit <- run(series)
  expected <- aperm(predict(fit, series, horizon = 2), 3:1)

  by_dim <- array(aperm(series, 3:1), c(x = 8, y = 8, time = 8))
  expect_identical(predict(fit, by_dim, horizon = 2), array(expected, c(x = 8L, y = 8L, time = 2L)))
  labelled <- array(by_dim, c(8, 8, 8), list(Lon = letters[1:8], Lat = NULL, Time = 1:8))
  expect_identical(
    predict(fit, labelled, horizon = 2),
    array(expected, c(8, 8, 2), list(Lon = letters[1:8], Lat = NULL, Time = NULL))
  )
  expect_identical(run(labelled)$weights, fit$weights)
  expect_identical(run(series, by_dim)$weights, fit$weights)
  expect_identical(run(aperm(series, 3:1), layout = c("lon", "lat", "time"))$weights, fit$weights)

  expect_input_error(predict(fit, array(series, c(x = 8, y = 8, z = 8))), "named \\(x, y, z\\)")
  expect_warning(run(by_dim, layout = c("time", "y", "x")), class = "torchmem_warning_layout")
  expect_input_error(run(labelled, labelled[8:1, , ]), "along its width, but in another order")
  expect_input_error(predict(run(labelled), labelled[8:1, , ]), "the fit along its width")
})

test_that("channels in another order are refused", {
  skip_without_fits()
  x <- rich_data()$x
  fit <- tiny_fit(x, window = 2, scale = TRUE)
  expect_equal(dimnames(predict(fit, x))[[2]], c("heat", "salt"))
  expect_input_error(predict(fit, x[, 2:1, , ]), "order, \\(heat, salt\\), not \\(salt, heat\\)")
  indices <- cbind(sun = sin(1:17), wind = cos(1:17))
  fit <- tiny_fit(x, window = 2, scale = TRUE, future = indices[1:16, ])
  expect_input_error(predict(fit, x, future = indices[, 2:1]), "order, \\(sun, wind\\)")
})

test_that("a last dimension that looks like the time gets a hint", {
  skip_without_fits()
  series <- aperm(wave(40, 4, 6), c(2, 3, 1))
  expect_message(
    fit <- tiny_fit(series, window = 3),
    "of 40, was read as the width",
    class = "torchmem_message_layout"
  )
  expect_output(print(fit), "4 frames of 1 channel, on a grid of 6 x 40.*give `layout`")
  expect_no_message(tiny_fit(series, window = 3, layout = c("time", "y", "x")))
})
