test_that("the largest size that fits is found", {
  expect_equal(
    vapply(c(0, 1, 77, Inf), function(most) largest_fitting(function(n) n <= most), 0),
    c(0, 1, 77, 2^24)
  )
})

test_that("changes that leave the results alone come first", {
  plan <- list(shape = c(10, 100), optimizer = "adam", spill = FALSE, recompute = FALSE)
  need <- function(plan) {
    1000 * (2 + optimizer_sizes[[plan$optimizer]][["state"]]) + prod(plan$shape) * (if (plan$spill) 1 else 4)
  }
  can <- list(recompute = FALSE, spill = TRUE, dim = 2, stride = 1)
  text <- function(budget) {
    change <- least_change(plan, function(plan) need(plan) <= budget, can)
    if (!is.null(change)) change_text(plan, c(change, list(least_limit = new_bytes(need(change)))))
  }
  expect_match(text(6000), "is a batch of 5, which")
  expect_match(text(4200), "is a batch of 2 and mem_manage(spill = TRUE), which", fixed = TRUE)
  expect_match(text(3400), "is a batch of 1 and SGD with momentum")
  expect_match(text(2050), "plain SGD as the optimizer, and input cut to (1, 12)", fixed = TRUE)
  expect_null(text(1999))
  expect_match(no_change_text(plan, 2000, 1999), "weights and their gradients alone take 1.95 KiB")
})
