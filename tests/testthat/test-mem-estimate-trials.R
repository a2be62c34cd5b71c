test_that("sequences and large images are shrunk, and small images in a large batch are not", {
  expect_equal(shrinkable_dim(c(1, 1024), 2), 2)
  expect_equal(shrinkable_dim(c(2, 3, 512, 2048), NA), 4)
  expect_equal(shrinkable_dim(c(1, 5, 1, 512, 512), 2), 4)
  expect_equal(shrinkable_dim(c(64, 3, 224, 224), NA), NA)
  expect_equal(shrinkable_dim(c(1, 1000), NA), NA)
})

test_that("a mask is cut along the same side as its image", {
  expect_equal(resize_like(c(2, 512, 512), c(2, 3, 512, 512), c(1, 3, 96, 512)), c(1, 96, 512))
  expect_equal(resize_like(c(2, 512), c(2, 3, 512, 512), c(1, 3, 96, 512)), c(1, 512))
  expect_equal(resize_like(c(8, 64), c(8, 64, 64), c(4, 12, 64)), c(4, 12))
})

test_that("trials stop at half the input, and short of a size that does not fit", {
  expect_equal(grow_trial(c(1, 1024), trial_lengths(1024, 32), function(size) 0, enough = 1), c(1, 384))
  grown <- function(most) {
    grow_trial(c(100, 1), 1, function(size) if (size[[1]] > most) Inf else 0, enough = 1)[[1]]
  }
  expect_equal(vapply(c(3, 20, 1000), grown, 0), c(2, 16, 50))
})

test_that("a parabola in the length and a line in the batch are recovered", {
  bytes <- function(batch, length) 9 + batch * (5 + 3 * length + 2 * length^2)
  for (batch in c(1, 4)) {
    sizes <- cbind(batch, c(shorter_lengths(100), 100))
    trials <- list(sizes = rbind(sizes, other_batches(sizes)[[1]]), dim = 2, weights = 100)
    values <- bytes(trials$sizes[, 1], trials$sizes[, 2])
    expect_equal(extrapolate(values, trials, c(50, 4000), curved = TRUE), bytes(50, 4000))
  }
})

test_that("a workspace that only a single sample needs does not make larger batches look free", {
  trials <- list(sizes = cbind(1:2, 1), dim = NA, weights = 1)
  expect_gte(extrapolate(c(1000, 900), trials, 100), 100 * 450)
})

test_that("the requests that grow with the square of the length are found", {
  requests <- lapply(c(32, 64, 96), function(length) {
    list(forward = c(0, 100, 5000 * length, length^2), backward = c(rep(1, length), length^2))
  })
  marks <- mark_squares(requests, c(32, 64, 96))
  expect_equal(marks[[1]]$forward, c(FALSE, FALSE, FALSE, TRUE))
  expect_equal(vapply(marks, function(trial) which(trial$backward), 0), c(33, 65, 97))
})

test_that("the largest activations are followed where a weight's gradient could hide them", {
  marks <- function(weight) {
    requests <- lapply(c(4, 2), \(batch) list(forward = batch * c(100, 50), backward = c(weight, batch * 100)))
    mark_largest_growing(requests, c(4, 2))
  }
  expect_equal(marks(999), rep(list(list(forward = c(TRUE, FALSE), backward = c(FALSE, TRUE))), 2))
  expect_null(marks(9))
})
