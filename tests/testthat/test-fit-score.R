test_that("scores are those of predict() and of the baselines, on the same frames at every lead", {
  skip_without_fits()
  data <- rich_data()
  series <- data$x[, 1, , ]
  fit <- tiny_fit(
    series[1:11, , ],
    window = 2,
    horizon = 2,
    season = 4,
    quantiles = c(0.2, 0.8),
    calibration = 0,
    future = data$index[1:11]
  )
  scores <- convlstm_score(fit, series, future = data$index[1:16], thresholds = 280.5)
  expect_named(scores, c("method", "lead", "rmse", "mae", "csi_280.5", "coverage", "count"))
  expect_equal(
    scores$method,
    rep(c("convlstm", "persistence", "damped persistence", "climatology"), each = 2)
  )

  frames <- matrix(series, 16)
  normal <- t(vapply(
    1:16,
    function(time) colMeans(frames[seq((time - 1) %% 4 + 1, 11, 4), ], na.rm = TRUE),
    frames[1, ]
  ))
  anomaly <- frames - normal
  truth <- frames[12:16, ]
  for (lead in 1:2) {
    hindcast <- function(level) {
      t(vapply(12:16, FUN.VALUE = frames[1, ], function(time) {
        c(predict(
          fit,
          series[seq_len(time - lead), , ],
          lead,
          future = data$index[1:time],
          quantiles = level
        )[lead, , ])
      }))
    }
    slopes <- vapply(1:35, FUN.VALUE = 0, function(cell) {
      pairs <- stats::na.omit(cbind(anomaly[1:(11 - lead), cell], anomaly[(1 + lead):11, cell]))
      sum(pairs[, 1] * pairs[, 2]) / sum(pairs[, 1]^2)
    })
    last <- anomaly[12:16 - lead, ]
    forecasts <- list(
      hindcast(0.5),
      normal[12:16, ] + last,
      normal[12:16, ] + last * rep(slopes, each = 5),
      normal[12:16, ]
    )
    expected <- t(vapply(forecasts, FUN.VALUE = double(3), function(forecast) {
      events <- (forecast >= 280.5) + (truth >= 280.5)
      errors <- stats::na.omit(c(forecast - truth))
      c(
        sqrt(mean(errors^2)),
        mean(abs(errors)),
        sum(events == 2, na.rm = TRUE) / sum(events > 0, na.rm = TRUE)
      )
    }))
    own <- scores[scores$lead == lead, ]
    expect_equal(unname(as.matrix(own[3:5])), expected, tolerance = 1e-5)
    expect_equal(
      own$coverage,
      c(mean(truth >= hindcast(0.2) & truth <= hindcast(0.8), na.rm = TRUE), NA, NA, NA)
    )
  }
  withr::local_pdf(NULL)
  expect_identical(plot(scores), scores)
  expect_input_error(plot(scores, which = "bias"), "`which`")
})

test_that("samples are scored by channel, with their targets in `x` or in `y`", {
  skip_without_fits()
  x <- array(stats::runif(6 * 5 * 2 * 12), c(6, 5, 2, 3, 4))
  fit <- tiny_fit(x[1:3, , , , ], horizon = 2, head = TRUE)
  scores <- convlstm_score(fit, x, from = 4)
  expect_equal(convlstm_score(fit, x[4:6, 1:3, , , ], y = x[4:6, 4:5, , , ]), scores)
  own <- scores[scores$lead == 2 & scores$channel == 2, ]
  forecasts <- list(predict(fit, x[4:6, 1:3, , , ])[, 2, 2, , ], x[4:6, 3, 2, , ])
  expect_equal(own$mae[1:2], vapply(forecasts, function(forecast) mean(abs(forecast - x[4:6, 5, 2, , ])), 0))
  withr::local_pdf(NULL)
  expect_identical(plot(scores), scores)
})

test_that("a period that is not held out, or not there, is pointed out", {
  skip_without_fits()
  fit <- tiny_fit(wave(20), window = 3)
  expect_warning(convlstm_score(fit, wave(30), from = 15), "up to 20", class = "torchmem_warning_seen")
  expect_input_error(convlstm_score(fit, wave(20)), "past the training data")
  expect_input_error(convlstm_score(fit, wave(30)[-1, , ]), "`from` must be the first held-out frame")
  expect_input_error(convlstm_score(fit, wave(30), from = 31), "from 4 to 30")
  expect_input_error(convlstm_score(fit, wave(30), from = "2020-01-01"), "dated")
  expect_input_error(convlstm_score(fit, wave(30), thresholds = NA), "`thresholds`")
})
