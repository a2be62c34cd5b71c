test_that("a fit prints, summarises, plots and reports its memory", {
  skip_without_fits()
  fit <- tiny_fit(wave(), window = 3, epochs = 5, validation = 0.2)
  expect_output(print(fit), "hidden sizes 3, 1: 592 weights\n5 epochs, completed\n.*validation loss")
  expect_output(print(summary(fit)), "3 x 3.*validation_loss")
  expect_equal(fit$example$truth, wave()[30, , ])
  withr::local_pdf(NULL)
  expect_identical(plot(fit, which = c("truth", "forecast", "loss", "memory")), fit)
  report <- mem_report(fit)
  expect_equal(report$loss, fit$history$loss)
  skip_without_native()
  expect_equal(report$peak[[5]], report$peak[[2]])
  expect_equal(mem_diagnose(report)$cause, "healthy")
})

test_that("a fit prints what it read and what it forecasts", {
  skip_without_fits()
  expect_output(
    print(rich_fit(epochs = 1)),
    paste0(
      "\n1 epoch, completed\n.*Data: 16 frames of 2 channels, on a grid of 5 x 7 .*\n",
      "Forecasts 3 frames from 2, as changes, at quantiles 0.1, 0.5, 0.9, with a season of 4, 1 static field"
    )
  )
  expect_output(print(tiny_fit()), "6 samples, each 6 frames of 1 channel, on a grid of 24 x 24")
})

test_that("wide maps go above one another, and plots leave the device as it was", {
  skip_without_fits()
  withr::local_pdf(NULL)
  figure <- function(shape) {
    local_panels(c(TRUE, TRUE, FALSE), shape)
    graphics::plot.new()
    graphics::par("fig")
  }
  expect_equal(figure(c(30, 140)), c(0, 2 / 3, 0.5, 1))
  expect_equal(figure(c(24, 24)), c(0, 1 / 3, 0, 1))

  before <- graphics::par("mfrow", "mar", "cex", "plt")
  plot(tiny_fit(wave(6, 1, 9), window = 2))
  plot(tiny_fit(array(0, c(6, 4, 1)), window = 2, scale = TRUE), which = "truth")
  expect_equal(graphics::par("mfrow", "mar", "cex", "plt"), before)
})
