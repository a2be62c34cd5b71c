local_small_tiles <- function(cells = 30, frame = parent.frame()) {
  local_mocked_bindings(cells_per_task = function(...) cells, .env = frame)
}

test_that("tiles give the forecast of the whole grid, for any network", {
  skip_without_fits()
  withr::local_seed(1)
  for (trial in 1:12) {
    patch <- sample(1:2, 1)
    circular <- stats::runif(2) < 0.4
    grid <- patch * c(25, 33) + ifelse(circular, 0, sample(0:1, 2, TRUE))
    x <- array(stats::rnorm(8 * prod(grid)), c(8, grid))
    x[sample(length(x), 200)] <- NA
    x[, 5, 6] <- NA
    layers <- sample(1:2, 1)
    fit <- quiet_fit(
      x,
      y = if (trial %% 4 == 0) x^2,
      window = 2,
      horizon = sample(1:2, 1),
      season = 2,
      static = x[1, , ],
      future = list(1:8, x[8:1, , ]),
      quantiles = 0.8,
      calibration = 0,
      hidden_dims = rep(3, layers),
      dilations = c(list(c(1, sample(1:2, 1))), 1)[seq_len(layers)],
      patch = patch,
      circular = circular,
      cell = sample(c("lstm", "gru"), 1),
      epochs = 1
    )
    # Large weights make far cells count.
    fit$weights <- lapply(fit$weights, function(weight) weight + stats::rnorm(length(weight), sd = 0.4))
    horizon <- if (trial %% 4 == 0) fit$model$horizon else 2
    forecast <- function() {
      future <- list(seq_len(8 + horizon), x[c(8:1, seq_len(horizon)), , ])
      suppressMessages(predict(fit, x, horizon, future = future))
    }
    expect_gt(length(cover_grid(fit, grid, network_reach(fit, 2, horizon), 30, 0)), 1)
    expect_equal(with_mocked_bindings(forecast(), cells_per_task = function(...) 30), forecast(), tolerance = 2e-5)
  }
})

test_that("tiles give the hindcasts and the scores of the whole grid", {
  skip_without_fits()
  x <- aperm(cloudy_values(20, 26), c(3, 1, 2))
  fit <- quiet_fit(x[1:26, , ], window = 1, horizon = 2, season = 12, hidden_dims = 2, epochs = 1)
  all <- function() {
    list(
      convlstm_hindcast(fit, x),
      convlstm_score(fit, x, thresholds = 20, weights = matrix(1:520, 20)),
      convlstm_score(fit, x, thresholds = 20, by = "cell")
    )
  }
  expected <- all()
  local_small_tiles()
  expect_equal(all(), expected, tolerance = 1e-5)
})

test_that("tiles shrink to a limit", {
  skip_without_native()
  fit <- tiny_fit(wave(), window = 3)
  cells <- function() cells_per_task(fit, new_span(3, 1, 1, TRUE), list(device = find_device("cpu")))
  ample <- cells()
  local_mem_manage(limit = as.double(mem_stats("cpu")$reserved) + 16 * mib, device = "cpu")
  expect_lt(cells(), ample / 4)
})

test_that("a fit forecasts and scores any part of its own grid", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- monthly_raster(cloudy_values(24, 26))
  fit <- quiet_fit(
    x[[1:26]],
    window = 1,
    patch = 2,
    hidden_dims = 3,
    epochs = 3,
    calibration = 0,
    circular = c(FALSE, TRUE)
  )
  inner <- terra::ext(8, 18, 6, 16)
  expected <- terra::values(terra::crop(predict(fit, x), inner))
  for (west in 4:5) {
    part <- terra::crop(x, terra::ext(west, 22, 2, 15 + west))
    forecast <- predict(fit, part)
    expect_true(terra::compareGeom(forecast, part))
    expect_equal(terra::values(terra::crop(forecast, inner)), expected, tolerance = 1e-6)
  }
  expect_equal(convlstm_score(fit, part)$count[[1]], sum(!is.na(terra::values(part[[27:30]]))))
  expect_equal(dim(predict(fit, terra::crop(x, terra::ext(3, 4, 3, 4)))), c(1, 1, 1))
  expect_input_error(predict(fit, terra::shift(part, 0.5)), "grid must be its own")
})

test_that("a forecast is written as it is made, and never spoils a good file", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- monthly_raster()
  fit <- quiet_fit(x, window = 1, horizon = 2, quantiles = 0.9, calibration = 0, hidden_dims = 2, epochs = 1)
  folder <- withr::local_tempdir()
  path <- file.path(folder, "forecast {1}.tif")
  expected <- predict(fit, x)
  local_small_tiles()
  written <- predict(fit, x, filename = path, wopt = list(datatype = "FLT8S"))
  expect_equal(terra::values(written), terra::values(expected), tolerance = 1e-6)
  expect_equal(terra::time(written), terra::time(expected))
  expect_true(terra::compareGeom(written, x))
  expect_input_error(predict(fit, x, filename = path), "overwrite = TRUE")

  files <- function() tools::md5sum(list.files(folder, all.files = TRUE, full.names = TRUE, no.. = TRUE))
  before <- files()
  forecast_one <- forecast_tile
  failing <- function(context, task, ...) {
    if (task$tile$height$at[[1]] > 1) stop("lost") else forecast_one(context, task, ...)
  }
  expect_error(
    with_mocked_bindings(predict(fit, x, filename = path, overwrite = TRUE), forecast_tile = failing),
    "lost"
  )
  expect_identical(files(), before)
  expect_equal(terra::nlyr(predict(fit, x, filename = path, overwrite = TRUE, quantiles = 0.5)), 2)

  expect_error(predict(fit, x, filename = file.path(folder, "a.unknown")), class = "torchmem_error_file")
  expect_input_error(predict(fit, x, filename = file.path(folder, "none", "a.tif")), "folder that exists")
  expect_input_error(predict(tiny_fit(wave(), window = 2), wave(), filename = path), "needs a terra raster")
})

test_that("classes keep their levels in a file, and several variables follow one another", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- monthly_raster()
  y <- terra::ifel(x[[1]] > 21, 7, 9)
  levels(y) <- data.frame(value = c(7, 9), kind = c("warm", "cold"))
  fit <- quiet_fit(x, y, hidden_dims = 2, epochs = 1)
  path <- file.path(withr::local_tempdir(), "map.tif")
  map <- predict(fit, x, filename = path)
  expect_equal(terra::levels(map)[[1]][[2]], c("warm", "cold"))
  expect_equal(c(terra::values(map)), c(terra::values(predict(fit, x))))
  p <- predict(fit, x, type = "prob", filename = path, overwrite = TRUE)
  expect_named(p, c("warm_kind", "cold_kind"))
  expect_equal(range(terra::values(sum(p)), na.rm = TRUE), c(1, 1), tolerance = 1e-6)
})

test_that("a crop's loss is that of its own cells in the whole grid, and a large grid learns from crops", {
  skip_without_fits()
  x <- wave(20, 40, 48)
  local_mocked_bindings(most_cells_uncropped = 100, crop_side = 16)
  withr::local_seed(1)
  fit <- unmoved_fit(x, window = 2, head = TRUE, patch = 2, circular = c(FALSE, TRUE), validation = 0.05)
  samples <- list(
    x = new_view(x[1:2, , ], c("time", "height", "width")),
    places = crop_places(fit, array(FALSE, c(1, 40, 48)))
  )
  own <- lapply(plan_parts(fit, samples, 17, is_random = FALSE)[[1]]$tile, `[[`, "at")
  errors <- (predict(fit, x[1:19, , ])[1, , ] - x[20, , ])[own$height, own$width]
  expect_equal(dim(errors), c(16, 16))
  expect_equal(fit$history$validation_loss, mean(errors^2), tolerance = 1e-5)

  fit <- quiet_fit(x[1:16, , ], hidden_dims = 4, epochs = 30, learning_rate = 0.02)
  expect_gt(convlstm_score(fit, x)$skill[[1]], 0.5)
  withr::with_pdf(NULL, plot(fit))
})
