months <- seq(as.Date("2000-01-01"), by = "month", length.out = 18)

# (y, x, time), from the north.
grids <- function() {
  values <- aperm(20 + wave(18) + cospi(1:18 / 2), c(2, 3, 1))
  values[2, 3, ] <- NA
  values
}

as_terra <- function(values = grids(), times = months) {
  raster <- terra::rast(values, extent = terra::ext(100, 116, 20, 70), crs = "+proj=longlat")
  terra::time(raster) <- times
  raster
}

as_stars <- function(values = grids(), northwards = FALSE) {
  rows <- if (northwards) 5:1 else 1:5
  dimensions <- stars::st_dimensions(
    x = seq(100, 114, 2),
    y = seq(70, 30, -10)[rows] - 10 * northwards,
    time = months
  )
  stars::st_as_stars(list(heat = aperm(values[rows, , ], c(2, 1, 3))), dimensions = dimensions)
}

seasonal_fit <- function(x, ...) {
  withr::with_seed(1, tiny_fit(x, window = 2, horizon = 2, season = 4, calibration = 0, ...))
}

array_forecast <- function(...) {
  predict(seasonal_fit(grids(), layout = c("y", "x", "time"), ...), grids())
}

test_that("a SpatRaster gives the forecast of its values, georeferenced and dated", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- as_terra()
  terra::units(x) <- "degC"
  fit <- seasonal_fit(x)
  forecast <- predict(fit, x)
  expect_equal(c(terra::as.array(forecast)), c(array_forecast()))
  expect_true(terra::compareGeom(forecast, x))
  expect_equal(terra::time(forecast), as.Date(c("2001-07-01", "2001-08-01")))
  expect_equal(terra::units(forecast), c("degC", "degC"))
  expect_equal(terra::values(predict(fit, x[[16:18]])), terra::values(forecast))
  expect_equal(fit$example$truth, grids()[,, 3]) # nolint: commas_linter.
  withr::local_pdf(NULL)
  plot(fit)

  bands <- predict(seasonal_fit(x, quantiles = 0.9), x)
  expect_named(bands, c("q0.5_2001-07-01", "q0.5_2001-08-01", "q0.9_2001-07-01", "q0.9_2001-08-01"))
  expect_equal(c(terra::as.array(bands)), c(array_forecast(quantiles = 0.9)))
  if (utils::packageVersion("terra") >= "1.8.42") {
    # writeCDF() makes an axis of these, so that it writes each date once.
    expect_equal(terra::depth(bands), c(0.5, 0.5, 0.9, 0.9))
    expect_identical(getExportedValue("terra", "depthName")(bands), "quantile")
  }

  early <- seasonal_fit(x[[1:12]])
  expect_identical(convlstm_score(early, x), convlstm_score(early, x, from = "2001-01-01"))
  expect_identical(convlstm_score(early, x), convlstm_score(early, x, from = 13))
})

test_that("terra's other times, none at all, and datasets work", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- as_terra()
  terra::time(x, tstep = "yearmonths") <- months
  expect_equal(terra::time(predict(seasonal_fit(x), x)), 2001 + 6:7 / 12)
  terra::time(x) <- NULL
  expect_named(predict(seasonal_fit(x), x), c("lead_1", "lead_2"))

  both <- terra::sds(list(heat = as_terra(), salt = as_terra(grids() + 100)))
  forecast <- predict(seasonal_fit(both), both)
  expect_named(forecast, c("heat", "salt"))
  expect_equal(mean(terra::values(forecast[[2]]), na.rm = TRUE), 120, tolerance = 0.05)
})

test_that("covariates are matched by grid and by time, and areas weigh the loss", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- as_terra()
  wind <- as_terra(array(sin(1:880), c(5, 8, 22)), seq(as.Date("1999-11-01"), by = "month", length.out = 22))
  fit <- seasonal_fit(x, static = terra::init(x[[1]], "y"), future = wind, weights = "area")
  latitudes <- matrix(seq(65, 25, -10), 5, 8)
  plain <- seasonal_fit(
    grids(),
    layout = c("y", "x", "time"),
    static = latitudes,
    future = terra::as.array(wind)[,, 3:20], # nolint: commas_linter.
    weights = cospi(latitudes / 180)
  )
  expect_equal(fit$weights, plain$weights)
  expect_equal(
    c(terra::as.array(predict(fit, x, future = wind))),
    c(predict(plain, grids(), future = terra::as.array(wind)[,, 3:22])) # nolint: commas_linter.
  )
  expect_input_error(predict(fit, x, future = wind[[1:21]]), "cover the times from 2000-01-01 to 2001-08-01")
  expect_input_error(seasonal_fit(x, static = terra::shift(x[[1]], 2)), "`static` must be on the grid of `x`")
  expect_input_error(seasonal_fit(x, static = latitudes), "must be a raster")
  expect_input_error(predict(fit, terra::shift(x, 2), future = wind), "on the grid of the fit")
  expect_input_error(seasonal_fit(terra::rast(x)), "empty raster")
  expect_input_error(predict(fit, grids()), "needs a `layout`")
  expect_input_error(predict(plain, x), "plain array")
})

test_that("a stars object comes back as one, in its own order", {
  skip_without_fits()
  skip_if_not_installed("stars")
  x <- as_stars()
  fit <- seasonal_fit(x)
  forecast <- predict(fit, x)
  expect_equal(c(aperm(forecast$heat, c(2, 1, 3))), c(array_forecast()))
  expect_equal(stars::st_dimensions(forecast)[1:2], stars::st_dimensions(x)[1:2])
  expect_equal(stars::st_get_dimension_values(forecast, "time"), as.Date(c("2001-07-01", "2001-08-01")))
  expect_equal(c(predict(fit, as_stars(northwards = TRUE))$heat[, 5:1, ]), c(forecast$heat))
  expect_equal(predict(fit, aperm(x, c(3, 1, 2)))$heat, aperm(forecast, c(3, 1, 2))$heat)

  bare <- stars::st_as_stars(list(heat = array(x$heat, c(lon = 8, lat = 5, time = 18))))
  expect_equal(dim(predict(seasonal_fit(bare), bare)), c(lon = 8, lat = 5, time = 2))

  both <- c(x, stats::setNames(x + 100, "salt"))
  bands <- predict(seasonal_fit(both, quantiles = 0.9), both)
  expect_named(bands, c("heat", "salt"))
  expect_equal(stars::st_get_dimension_values(bands, "quantile"), c(0.5, 0.9))
  merged <- merge(both)
  along <- predict(seasonal_fit(merged, quantiles = 0.9), merged)
  expect_equal(c(along[[1]][,,, 2, ]), c(bands$salt)) # nolint: commas_linter.

  skip_if_not_installed("terra")
  expect_equal(c(terra::as.array(predict(fit, as_terra()))), c(array_forecast()))
})

test_that("a stars object keeps dates that are only units, or that reading its proxy loses", {
  skip_if_not_installed("stars")
  dates_of <- function(x) format(read_frames(x, NULL, TRUE)$times)
  x <- as_stars()
  days <- units::set_units(as.double(months - as.Date("1950-01-01")), "days since 1950-01-01", mode = "standard")
  expect_identical(dates_of(stars::st_set_dimensions(x, "time", values = days)), format(months))

  undated <- stars::st_set_dimensions(x, "time", values = 1:18)
  local_mocked_bindings(st_as_stars = function(...) undated, .package = "stars")
  expect_identical(dates_of(x), format(months))
})
