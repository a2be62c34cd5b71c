test_that("a process that grows while each of R torch's threads has its first turn does not leak", {
  climb <- function(sizes) {
    steps <- seq_along(sizes)
    rows <- data.frame(step = steps, time = steps, unit = "step", backward = 0, exact = 1)
    rows$kept <- rows$allocated <- sizes * mib
    proven_climb(after_warm_up(rows), NULL, least_growth[["process"]])
  }
  expect_null(climb(300 + 60 * pmin(1:30, 6)))
  expect_null(climb(c(300, 360)))
  expect_equal(climb(300 + 20 * 1:30)$rate, 20 * mib)
  expect_equal(climb(300 + 12 * 1:12)$rate, 12 * mib)
})
