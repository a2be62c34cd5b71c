# Samples in which a wave runs east or west, (sample, time, channel, height, width).
two_ways <- function(count) {
  values <- vapply(seq_len(count), FUN.VALUE = wave(3, 2, 8), function(i) {
    wave(40, 2, 8)[i + if (i %% 2 == 0) 0:2 else 2:0, , ]
  })
  array(aperm(values, c(4, 1:3)), c(count, 3, 1, 2, 8))
}

# Two crops, one of which greens early, (time, height, width).
fields <- function(is_early = outer(1:6, 1:8, "+") %% 3 == 0) {
  outer(1:6, is_early, function(time, is_early) exp(-(time - ifelse(is_early, 2, 5))^2))
}

test_that("an index is forecast from the field, at its own dates", {
  skip_without_fits()
  withr::local_seed(1)
  x <- array(
    stats::rnorm(120 * 12),
    c(120, 3, 4),
    list(format(seq(as.Date("2000-01-01"), by = "month", length.out = 120)))
  )
  index <- 25 + c(0, 0, x[1:118, 1, 2] - x[1:118, 3, 3])
  run <- function(y) withr::with_seed(1, quiet_fit(x[1:100, , ], y, horizon = 2, hidden_dims = 2, epochs = 2))
  fit <- run(index[1:100])
  forecast <- predict(fit, x[1:100, , ])
  expect_equal(forecast, c("2008-05-01" = index[[101]], "2008-06-01" = index[[102]]), tolerance = 0.01)
  expect_identical(predict(run(stats::ts(c(1:12, index), 1999, frequency = 12)), x[1:100, , ]), forecast)
  expect_output(print(fit), "a number for each time step.*linear regression")

  scores <- convlstm_score(fit, x, y = index)
  expect_true(all(scores$acc[1:2] > 0.95))
  expect_equal(convlstm_hindcast(fit, x, y = index)$forecast["2008-04-01", , 1, 1, 1, 1], forecast, ignore_attr = TRUE)
  withr::local_pdf(NULL)
  plot(fit)
  expect_equal(convlstm_fit(x, index, resume = fit, epochs = 1, progress = FALSE)$kept_epoch, 3)
  expect_input_error(run(index), "100 time steps, not 120")
  expect_input_error(convlstm_score(fit, x, y = x), "a number for each time step")
  expect_input_error(convlstm_score(fit, x, y = index, by = "cell"), "no grid")
  expect_input_error(predict(fit, x[, 1:2, ]), "grid must be its own")
  expect_input_error(predict(fit, x, type = "prob"), "needs a fit of classes")
})

test_that("several indices and their bands come as an array", {
  skip_without_fits()
  y <- cbind(east = wave()[, 1, 8], west = wave()[, 1, 1])
  y[7, 1] <- NA
  fit <- quiet_fit(wave(), y, horizon = 3, quantiles = 0.9, calibration = 0, hidden_dims = 2, epochs = 1)
  bands <- predict(fit, wave())
  expect_equal(dimnames(bands), list(lead = NULL, channel = c("east", "west"), quantile = c("0.5", "0.9")))
  expect_equal(unname(bands[, "west", "0.5"]), wave(33)[31:33, 1, 1], tolerance = 0.05)
})

test_that("samples are classified, however their classes are sorted", {
  skip_without_fits()
  x <- two_ways(24)[c(seq(1, 23, 2), seq(2, 24, 2)), , , , , drop = FALSE]
  way <- factor(rep(c("west", "east"), each = 12), c("west", "still", "east"))
  fit <- withr::with_seed(1, quiet_fit(x, way, hidden_dims = 4, epochs = 40, learning_rate = 0.03))
  expect_identical(predict(fit, x), way)
  p <- predict(fit, x, type = "prob")
  expect_equal(colnames(p), levels(way))
  expect_equal(rowSums(p), rep(1, 24), tolerance = 1e-6)
  scores <- convlstm_score(fit, x, y = as.character(way))
  truth <- outer(way, levels(way), "==")
  expect_equal(scores$accuracy, c(1, 0.5))
  expect_equal(scores$brier, c(mean(rowSums((p - truth)^2)), 0.5), tolerance = 1e-4)

  still <- unmoved_fit(x, way, head = TRUE)
  expect_equal(still$history$loss, -mean(log(predict(still, x, type = "prob")[truth])), tolerance = 1e-5)
  expect_input_error(convlstm_score(fit, x, y = rep(c("up", "west"), 12)), "not \"up\"")
  expect_input_error(quiet_fit(x, way[-1]), "each of the 24 samples, not 23")
  expect_input_error(quiet_fit(x, way, quantiles = 0.9), "a loss of their own")
  expect_input_error(quiet_fit(x, way, head = FALSE), "`head` must be TRUE")
  expect_input_error(quiet_fit(x, rep("one", 24)), "2 to 256 classes")
})

test_that("each series of a list may have one class or one number", {
  skip_without_fits()
  scenes <- list(wave(3), wave(5)[5:1, , ], wave(6), wave(4)[4:1, , ])
  run <- function(y) withr::with_seed(1, quiet_fit(scenes, y, hidden_dims = 4, epochs = 60, learning_rate = 0.03))
  fit <- run(c("east", "west", "east", "west"))
  expect_identical(predict(fit, wave(9)[9:1, , ]), factor("west", c("east", "west")))
  expect_equal(convlstm_score(fit, scenes, y = c("east", "west", "east", "west"))$accuracy[[1]], 1)
  expect_equal(predict(run(c(10, 20, 10, 20)), wave(9)), 10, tolerance = 0.1)
  expect_input_error(run(1:3), "each of the 4 series")
  expect_input_error(quiet_fit(scenes, 1:4, horizon = 2), "leave out `horizon`")
})

test_that("a map of classes for a whole series is filled in, with its georeference and levels", {
  skip_without_fits()
  skip_if_not_installed("terra")
  as_raster <- function(values) terra::rast(values, extent = terra::ext(0, 80, 0, 60), crs = "EPSG:32633")
  values <- aperm(fields(), c(2, 3, 1))
  values[1, 1, ] <- NA
  x <- as_raster(values)
  truth <- ifelse(fields()[2, , ] == 1, 30, 10)
  y <- as_raster(replace(truth, 25:48, NA))
  levels(y) <- data.frame(value = c(10, 30), crop = c("maize", "wheat"))
  fit <- withr::with_seed(1, quiet_fit(x, y, hidden_dims = 4, kernel_sizes = 1, epochs = 60, learning_rate = 0.03))
  map <- predict(fit, x)
  expect_true(terra::compareGeom(map, y))
  expect_equal(terra::levels(map), terra::levels(y))
  expect_equal(c(terra::as.array(map)), c(replace(truth, 1, NA)))
  p <- predict(fit, x, type = "prob")
  expect_named(p, c("maize", "wheat"))
  expect_equal(c(terra::values(p[[1]] + p[[2]]))[-1], rep(1, 47), tolerance = 1e-6)
  expect_equal(convlstm_score(fit, x, y = y)$count[[1]], 23)
  expect_input_error(quiet_fit(c(y, y, y)), "not categories")

  skip_if_not_installed("stars")
  expect_equal(c(table(predict(fit, stars::st_as_stars(x))$crop)), c(maize = 31, wheat = 16))
})

test_that("classes at each step are forecast, and scored beside baselines that are probabilities too", {
  skip_without_fits()
  y <- structure(cut(wave(40), c(-1, -0.2, 0.2, 1), c("low", "middle", "high")), dim = c(40, 5, 8))
  fit <- withr::with_seed(
    1,
    quiet_fit(wave(30), y[1:30, , , drop = FALSE], horizon = 2, epochs = 40, learning_rate = 0.02)
  )
  forecast <- predict(fit, wave(30))
  expect_identical(levels(forecast), levels(y))
  expect_gt(mean(forecast == y[31:32, , ]), 0.9)
  past <- convlstm_hindcast(fit, wave(40), y = y)
  for (p in c(past$baselines, list(past$forecast[, , 1, , , ]))) {
    expect_equal(range(apply(p, -3, sum)), c(1, 1), tolerance = 1e-6)
  }
  scores <- convlstm_score(fit, wave(40), y = y)
  expect_equal(scores$accuracy[scores$method == "persistence"][[1]], mean(y[31:40, , ] == y[30:39, , ]))
  expect_equal(dim(convlstm_score(fit, wave(40), y = y, by = "cell")$accuracy), c(2, 5, 8))
  withr::local_pdf(NULL)
  plot(scores)
  plot(fit)
})
