# A field that drifts one cell a step and fades, (time, height, width).
drifting <- function(steps = 120) {
  withr::local_seed(1)
  step <- function(field, time) 0.9 * field[, c(8, 1:7)] + stats::rnorm(48, sd = 0.3)
  aperm(simplify2array(Reduce(step, 2:steps, matrix(stats::rnorm(48), 6), accumulate = TRUE)), c(3, 1, 2))
}

monthly <- function(x) {
  `rownames<-`(x, format(seq(as.Date("2000-01-01"), by = "month", length.out = nrow(x))))
}

own_skill <- function(scores) scores$skill[scores$method == "convlstm"]

test_that("a series needs no other argument, and the fit says what it chose", {
  skip_without_fits()
  x <- monthly(280 + drifting() + 8 * cospi(1:120 / 6))
  withr::local_seed(1)
  expect_message(
    fit <- convlstm_fit(x[1:96, , ], progress = FALSE),
    "window = 3, season = 12, .*lowers the RMSE",
    class = "torchmem_message_defaults"
  )
  expect_gt(own_skill(convlstm_score(fit, x)), 0.3)
  expect_identical(check_fit(fit), fit)
})

test_that("an argument that is given wins, and one at its default is as one left out", {
  skip_without_fits()
  x <- monthly(drifting(40) + 8 * cospi(1:40 / 6))
  run <- function(...) withr::with_seed(1, quiet_fit(x, epochs = 2, ...))[c("weights", "model", "data")]
  defaults <- lapply(formals(convlstm_fit)[-1], function(value) if (!rlang::is_missing(value)) eval(value))
  expect_identical(rlang::exec(run, !!!defaults[setdiff(names(defaults), c("...", "epochs", "progress"))]), run())
  expect_identical(run(window = 3, season = 12, patch = 1, hidden_dims = c(16, 8), batch_size = 8), run())
  given <- run(window = 2, season = FALSE, residual = FALSE, patch = 2)
  expect_equal(
    list(given$data$window, given$data$season, given$data$baseline, given$model$patch),
    list(2, NULL, NULL, 2)
  )
})

test_that("where there is nothing to learn, or too few data, the forecasts are the baseline's", {
  skip_without_fits()
  withr::local_seed(1)
  noise <- array(stats::rnorm(80 * 48), c(80, 6, 8))
  fit <- quiet_fit(noise[1:60, , ], horizon = 2, hidden_dims = 4)
  expect_output(print(fit), "adds nothing")
  expect_true(all(own_skill(convlstm_score(fit, noise)) > -0.01))

  rising <- 280 + noise[1:6, , ] / 100 + 1:6
  expect_message(fit <- convlstm_fit(rising, progress = FALSE), "too few")
  expect_lt(max(abs(predict(fit, rising) - rising[6, , , drop = FALSE])), 0.1)
})

test_that("the network is tested with the fit's own season, even where the trial has under two cycles", {
  skip_without_fits()
  withr::local_seed(1)
  x <- monthly(array(10 * cospi(1:32 / 6) + stats::rnorm(32 * 48), c(32, 6, 8)))
  fit <- quiet_fit(x, hidden_dims = 4)
  expect_equal(fit$data$season$period, 12)
  expect_lt(fit$data$baseline$gain, 0.05)
})

test_that("a correction is trusted as far as it is both right and certain", {
  withr::local_seed(1)
  correction <- stats::rnorm(400)
  share <- function(error) trusted_share(correction * error, correction^2)
  expect_equal(share(correction), 1)
  expect_equal(share(correction / 2 + stats::rnorm(400, sd = 0.1)), 0.5, tolerance = 0.05)
  expect_equal(share(-correction), 0)
  expect_equal(trusted_share(c(9, -8, 9, -8), rep(1, 4)), 0)
})

test_that("a climatology is smooth where the years are few, and sharp where they are clear", {
  withr::local_seed(1)
  error_of <- function(cycle, years, noise) {
    values <- array(
      rep(cycle, years) + stats::rnorm(length(cycle) * years * 12, sd = noise),
      c(length(cycle) * years, 3, 4)
    )
    found <- measure_climatology(new_view(values, c("time", "height", "width")), nrow(values), length(cycle), 1)
    sqrt(mean((found - rep(cycle, each = 12))^2))
  }
  expect_lt(error_of(10 * sinpi(2 * 1:365 / 365), 3, 3), 0.25) # the mean of each day errs by 1.7
  expect_lt(error_of(c(rep(0, 11), 10), 10, 0.1), 0.05)
})

test_that("each of a list of series is cut into its own windows", {
  skip_without_fits()
  storms <- list(wave(5), -wave(6))
  windows <- list(wave(5)[1:4, , ], wave(5)[2:5, , ], -wave(6)[1:4, , ], -wave(6)[2:5, , ], -wave(6)[3:6, , ])
  samples <- array(aperm(simplify2array(windows), c(4, 1:3)), c(5, 4, 1, 5, 8))
  run <- function(...) withr::with_seed(1, tiny_fit(..., horizon = 2))
  fit <- run(storms, window = 2)
  expect_identical(fit$weights, run(samples)$weights)
  expect_equal(dim(predict(fit, wave(9))), c(2, 5, 8))
  expect_equal(convlstm_score(fit, storms)$rmse, convlstm_score(run(samples), samples)$rmse)
  expect_input_error(run(storms, window = 4), "series 1 has 5")
  expect_input_error(run(list(wave(9), wave(9, 4))), "size of grid of the first")
  expect_input_error(run(list()), "empty list")
})
