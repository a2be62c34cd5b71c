test_that("data that stay in their files give the fit, the forecasts and the scores of data in memory", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- monthly_raster()
  classes <- terra::ifel(x > 20, 1, 2)
  levels(classes) <- rep(list(data.frame(value = 1:2, kind = c("warm", "cold"))), 30)
  terra::time(classes) <- terra::time(x)
  wind <- monthly_raster(array(sin(1:5544), c(12, 14, 33)))
  cases <- list(
    list(x = x[[-9]], quantiles = 0.9, calibration = 0, weights = function(values) 1 + (values > 20)),
    list(x = x, y = x * 2, future = wind, static = x[[1]], patch = 2),
    list(x = terra::subst(x, NA, 20), validation = 0.2),
    list(x = x, y = classes),
    list(x = x, y = sin(1:30))
  )
  run <- function(case) {
    fit <- withr::with_seed(1, do.call(quiet_fit, c(case, horizon = 2, hidden_dims = 3, epochs = 2, batch_size = 5)))
    forecast <- predict(fit, case$x, future = case$future)
    scores <- suppressWarnings(convlstm_score(fit, case$x, from = 26, y = case$y, future = case$future))
    learned <- fit$data[c("season", "x_scaling", "y_scaling", "baseline", "never_seen", "trained", "origin")]
    list(
      fit$weights,
      fit$history,
      learned,
      c(if (is_raster(forecast)) terra::values(forecast) else forecast),
      c(scores)
    )
  }
  expected <- lapply(cases, run)
  local_small_blocks()
  frame <- environment()
  for (i in seq_along(cases)) {
    case <- lapply(cases[[i]], function(value) if (is_raster(value)) in_file(value, frame) else value)
    expect_true(is_lazy(read_frames(case$x, NULL, TRUE)$view))
    expect_equal(run(case), expected[[i]], tolerance = 1e-4)
  }
  expect_input_error(quiet_fit(in_file(x), weights = function(values) values > mean(values)), "by itself")
  expect_input_error(quiet_fit(in_file(x * Inf)), "finite in float32")
})

test_that("a map of classes is learned from crops of a file, as from memory", {
  skip_without_fits()
  skip_if_not_installed("terra")
  local_mocked_bindings(most_cells_uncropped = 100, crop_side = 6)
  x <- monthly_raster()[[1:6]]
  y <- terra::ifel(x[[1]] > 21, 1, 2)
  y[1:140] <- NA
  levels(y) <- data.frame(value = 1:2, kind = c("warm", "cold"))
  run <- function(x) {
    fit <- withr::with_seed(1, quiet_fit(x, y, hidden_dims = 2, epochs = 5))
    list(fit$history$loss, c(terra::values(predict(fit, x, type = "prob")[[1]])), convlstm_score(fit, x, y = y)$brier)
  }
  expected <- run(x)
  expect_true(all(expected[[1]] > 0)) # every crop has had labels
  local_small_blocks()
  expect_equal(run(in_file(x)), expected, tolerance = 1e-5)
})

test_that("a forecast reads only its window, and goes further back only for gaps", {
  skip_without_fits()
  skip_if_not_installed("terra")
  values <- aperm(wave(30, 12, 14), c(2, 3, 1))
  values[2:3, 4, ] <- NA
  fit <- tiny_fit(monthly_raster(values), window = 2)
  local_small_blocks()
  read <- read_layers
  layers_read <- function(values) {
    layers <- NULL
    local_mocked_bindings(read_layers = function(x, asked, ...) {
      layers <<- union(layers, asked)
      read(x, asked, ...)
    })
    predict(fit, in_file(monthly_raster(values)))
    sort(layers)
  }
  expect_equal(layers_read(values), 29:30)
  values[5, 5, 28:29] <- NA
  expect_equal(layers_read(values), 25:30)
})

test_that("a value is carried for a bounded number of steps, wherever the read begins", {
  frames <- c(list(1), rep(list(NA_real_), longest_carry + 2))
  filled <- unlist(fill_gaps(frames)$frames)
  expect_equal(filled, c(rep(1, longest_carry + 1), NA, NA))
  lazy <- fill_lazily(as_lazy(new_view(unlist(frames), "time")), NULL)$frames
  expect_equal(vapply(seq_along(frames), frame_at, 0, view = lazy), filled)
})

test_that("a large stars proxy is read in blocks, or says why not", {
  skip_without_fits()
  skip_if_not_installed("terra")
  skip_if_not_installed("stars")
  proxy <- stars::read_stars(terra::sources(in_file(monthly_raster())), proxy = TRUE)
  fit <- tiny_fit(proxy, window = 2, scale = TRUE)
  expected <- predict(fit, proxy)
  cropped <- predict(fit, proxy[, 2:14])
  local_small_blocks()
  expect_true(is_lazy(read_frames(proxy, NULL, TRUE)$view))
  expect_equal(predict(fit, proxy), expected)
  expect_message(expect_equal(predict(fit, proxy[, 2:14]), cropped), class = "torchmem_message_proxy")
})

test_that("another process reads the same values, with a window, a scale and a flag for NA", {
  skip_if_not_installed("terra")
  x <- c(in_file(monthly_raster())[[c(9, 3)]], in_file(monthly_raster() + 1)[[5]])
  terra::NAflag(x) <- terra::values(x)[[17, 1]]
  terra::scoff(x) <- cbind(2, 1)
  terra::window(x) <- terra::ext(1, 9, 2, 12)
  expect_identical(unname(terra::values(unpack_raster(pack_raster(x)))), unname(terra::values(x)))
})
