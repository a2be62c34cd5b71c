test_that("scores are those of predict() and of the baselines, on the same frames at every lead", {
  skip_without_fits()
  data <- rich_data()
  # A cycle so sharp that its climatology is not smoothed.
  series <- data$x[, 1, , ] + 10 * 1:16 %% 2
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
  expect_named(
    scores,
    c(
      "method",
      "lead",
      "rmse",
      "mae",
      "csi_280.5",
      "coverage",
      "crps",
      "fss_280.5",
      "bias",
      "acc",
      "skill",
      "skill_low",
      "skill_high",
      "count"
    )
  )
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
  carried <- anomaly
  carried[7, ] <- ifelse(is.na(anomaly[7, ]), anomaly[6, ], anomaly[7, ])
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
      pairs <- stats::na.omit(cbind(carried[1:(11 - lead), cell], anomaly[(1 + lead):11, cell]))
      min(max(sum(pairs[, 1] * pairs[, 2]) / sum(pairs[, 1]^2), -1), 1)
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
  expect_input_error(plot(scores, which = "brier"), "`which`")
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

test_that("a hindcast holds the forecasts of predict(), and the scores are its weighted sums", {
  skip_without_fits()
  x <- wave(24) + sin(1:960) / 5
  fit <- tiny_fit(x[1:16, , ], window = 2, horizon = 2)
  past <- convlstm_hindcast(fit, x)
  expect_equal(rownames(past$forecast), as.character(15:23))
  expect_equal(past$forecast["20", , 1, 1, , ], predict(fit, x[1:20, , ]), ignore_attr = TRUE, tolerance = 1e-6)
  expect_equal(past$truth[, 2, 1, 3, 4], c(x[17:24, 3, 4], NA), ignore_attr = TRUE)

  second <- lapply(list(past$forecast[1:8, 2, 1, 1, , ], x[17:24, , ]), `-`, past$baselines$climatology[1:8, 2, 1, , ])
  cells <- matrix(1:40, 5)
  mean_of <- function(values) stats::weighted.mean(values, rep(cells, each = 8))
  scores <- convlstm_score(fit, x, weights = cells)
  expect_equal(scores$bias[[2]], mean_of(second[[1]] - second[[2]]))
  expect_equal(
    scores$acc[[2]],
    mean_of(second[[1]] * second[[2]]) / sqrt(mean_of(second[[1]]^2) * mean_of(second[[2]]^2))
  )
  expect_equal(scores$skill[[2]], 1 - scores$rmse[[2]] / min(scores$rmse[c(4, 6, 8)]))
  maps <- convlstm_score(fit, x, by = "cell")
  expect_equal(maps$rmse[2, , ], sqrt(colMeans((second[[1]] - second[[2]])^2)), ignore_attr = TRUE)
})

test_that("the CRPS is that of the distribution with its mass on the quantiles", {
  withr::local_seed(1)
  quantiles <- c(-1, 0.2, 3)
  mass <- c(0.3, 0.4, 0.3)
  truth <- stats::rnorm(20, sd = 2)
  # Gneiting and Raftery (2007): E|X - y| - E|X - X'| / 2.
  expected <- colSums(mass * abs(outer(quantiles, truth, "-"))) -
    sum(outer(mass, mass) * abs(outer(quantiles, quantiles, "-"))) / 2
  expect_equal(c(band_terms(lapply(quantiles, rep, 20), c(0.1, 0.5, 0.9), truth)$crps), expected)
})

test_that("the fractions skill score of a displaced band grows with the neighbourhood", {
  band <- function(column) array(rep(1:30 == column, each = 4), c(1, 1, 1, 4, 30))
  fss <- function(side) {
    terms <- point_terms(band(17), band(14), NULL, list(thresholds = 1, neighbourhood = side), FALSE)
    scores_from_terms(lapply(terms, sum))$fss_1
  }
  # The smoothed bands are `side` wide, and overlap in all but three cells of that.
  expect_equal(vapply(c(1, 3, 5, 9), fss, 0), c(0, 0, 2 / 5, 6 / 9))
})

test_that("the interval of the skill allows for neighbours that err alike, and leaves the random stream alone", {
  withr::local_seed(1)
  covers <- replicate(60, {
    squares <- lapply(c(0.8, 1), function(size) cbind(size^2 * rep(stats::rexp(60), each = 2)))
    interval <- skill_interval(squares, horizon = 4)
    interval[[1]] < 0.2 && 0.2 < interval[[2]]
  })
  expect_equal(mean(covers), 0.9, tolerance = 0.12)
  before <- .Random.seed
  skill_interval(list(cbind(1:30), cbind(30:1)), 1)
  expect_identical(.Random.seed, before)
})
