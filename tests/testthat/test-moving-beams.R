test_that("the first beam moves one pixel up and one right in each frame", {
  beams <- moving_beams(3)
  expect_equal(dim(beams), c(3, 6, 1, 24, 24))
  for (frame in 1:6) {
    lit <- which(beams[1, frame, 1, , ] == 1, arr.ind = TRUE)
    expect_equal(unname(lit), cbind(13:18 - (frame - 1), 7:12 + (frame - 1)))
  }
})

test_that("the others are shifted by the seed, and may leave the frame", {
  beams <- withr::with_seed(1, moving_beams())
  expect_identical(beams, withr::with_seed(1, moving_beams()))
  expect_equal(range(apply(beams, 1:2, sum)), c(0, 6))
  expect_equal(dim(moving_beams(1))[[1]], 1)
  expect_input_error(moving_beams(0), "`n` must be")
})
