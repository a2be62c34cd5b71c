named_series <- function(names = c("heat", "salt"), lat = 1:5, steps = 12) {
  values <- aperm(array(c(wave(steps), -wave(steps)), c(steps, 5, 8, 2)), c(1, 4, 2, 3))
  `dimnames<-`(values, list(NULL, names, lat, NULL))
}

# Every way in which data reach a fit.
ways_in <- list(
  predict = function(fit, x) predict(fit, x),
  score = function(fit, x) convlstm_score(fit, x, from = 8),
  resume = function(fit, x) convlstm_fit(x, resume = fit, epochs = 1, progress = FALSE)
)

expect_refused_everywhere <- function(fit, x, pattern) {
  for (way in ways_in) {
    expect_input_error(way(fit, x), pattern)
  }
}

wave_raster <- function(units = "mm/day", crs = "EPSG:4326", cell = 1, west = 0) {
  x <- terra::rast(aperm(wave(12), c(2, 3, 1)), crs = crs, extent = terra::ext(west, west + 8 * cell, 0, 5 * cell))
  terra::units(x) <- units
  terra::varnames(x) <- "rain"
  x
}

test_that("other variables, and other coordinates, are refused at every way in", {
  skip_without_fits()
  fit <- tiny_fit(named_series(), window = 3, hidden_dims = 2)
  expect_refused_everywhere(fit, named_series(c("wind", "rain")), "\\(heat, salt\\), not \\(wind, rain\\)")
  expect_refused_everywhere(fit, named_series(c("salt", "temp")), "must be the fit's")
  expect_refused_everywhere(fit, named_series(lat = 2 * 1:5), "resolution")
  expect_refused_everywhere(fit, named_series(lat = 15:11), "resolution")
  expect_equal(c(predict(fit, named_series(lat = 11:15))), c(predict(fit, unname(named_series()))))

  tied <- tiny_fit(named_series(), window = 3, hidden_dims = 2, static = matrix(1:40, 5))
  expect_refused_everywhere(tied, named_series(lat = 11:15), "labels of the fit along its height")
  expect_no_error(predict(tied, named_series(lat = sprintf("%.1f", 1:5))))
  expect_input_error(tiny_fit(named_series(), named_series(lat = 11:15), window = 3), "labels of `x`")

  known <- function(names) matrix(sin(1:26), 13, dimnames = list(NULL, names))
  fit <- tiny_fit(wave(13), window = 3, future = known(c("soi", "nao")))
  expect_input_error(predict(fit, wave(12), future = known(c("soi", "pdo"))), "must be the fit's")
})

test_that("a raster's units, CRS and resolution must be the fit's, where both have them", {
  skip_without_fits()
  skip_if_not_installed("terra")
  fit <- tiny_fit(wave_raster(), window = 3)
  expect_refused_everywhere(fit, wave_raster(units = "mm/month"), "units")
  expect_refused_everywhere(fit, wave_raster(crs = "EPSG:3857"), "CRS")
  expect_refused_everywhere(fit, wave_raster(cell = 2), "resolution")
  expected <- c(terra::values(predict(fit, wave_raster())))
  for (x in list(wave_raster(west = 20), wave_raster(units = "", crs = ""), wave_raster(crs = "OGC:CRS84"))) {
    expect_equal(c(terra::values(expect_no_warning(predict(fit, x)))), expected)
  }
  renamed <- wave_raster()
  terra::varnames(renamed) <- "wind"
  expect_warning(predict(fit, renamed), "wind", class = "torchmem_warning_variables")
  path <- withr::local_tempfile(fileext = ".tif")
  terra::writeRaster(terra::rast(terra::as.array(renamed), extent = terra::ext(renamed)), path)
  expect_no_warning(predict(fit, terra::rast(path)))

  skip_if_not_installed("stars")
  expect_no_error(predict(fit, wave_raster(units = "mm d-1")))
})

test_that("a forecast has the names and units of the fit's targets, and stands for an input only if it is one", {
  skip_without_fits()
  x <- named_series()
  others <- list(named_series(c("wind", "rain")), unname(x) + 273)
  for (y in others) {
    fit <- tiny_fit(x, y, window = 3, scale = TRUE)
    expect_identical(dimnames(predict(fit, x))[[2]], dimnames(y)[[2]])
    expect_input_error(predict(fit, x, horizon = 2), "other names, units or values")
    expect_input_error(ways_in$score(fit, x), "`y` must have them")
    expect_input_error(ways_in$resume(fit, x), "`y` must have them")
  }
  smoothed <- tiny_fit(x, x / 2, window = 3, scale = TRUE)
  expect_equal(nrow(predict(smoothed, x, horizon = 2)), 2)
  expect_input_error(ways_in$score(smoothed, x), "`y` must have them")

  skip_if_not_installed("terra")
  fit <- tiny_fit(wave_raster("K"), wave_raster("mm"), window = 3)
  expect_identical(terra::units(predict(fit, wave_raster("K"))), "mm")
  expect_input_error(predict(fit, wave_raster("K"), horizon = 2), "other names, units or values")
  expect_input_error(predict(fit, wave_raster(rep(c("K", "degC"), each = 6))), "all be in the same units")

  skip_if_not_installed("stars")
  as_stars <- function(unit) {
    values <- units::set_units(array(wave(12), c(time = 12, y = 5, x = 8)), unit, mode = "standard")
    stars::st_as_stars(list(field = values))
  }
  fit <- tiny_fit(as_stars("K"), as_stars("mm/d"), window = 3)
  expect_identical(array_units(predict(fit, as_stars("K"))$field), "mm/d")
})

test_that("dates in an array's dimnames are its times", {
  skip_without_fits()
  dated <- function(by, format = "%Y-%m-%d", steps = 12) {
    `rownames<-`(wave(steps), format(seq(as.Date("2000-01-01"), by = by, length.out = steps), format))
  }
  x <- dated("month")
  fit <- tiny_fit(x, window = 3, season = 4)
  expect_refused_everywhere(fit, dated("day"), "1 month apart")
  expect_refused_everywhere(fit, x[12:1, , ], "must rise")
  for (format in c("%Y-%m", "X%Y.%m.%d", "%Y/%m/%d 00:00", " %Y-%m-%dT00:00:00Z")) {
    expect_equal(predict(fit, dated("month", format)[10:12, , ]), predict(fit, x))
  }
  expect_input_error(predict(fit, dated("month", "%d/%m/%Y")[10:12, , ]), "Give `start`")

  daily <- dated("day", steps = 2010)
  fit <- tiny_fit(daily[1:10, , ], window = 3)
  expect_warning(scores <- convlstm_score(fit, daily, from = 2001), "frame 2001, of 2005-06-23")
  expect_equal(expect_no_warning(convlstm_score(fit, daily, from = "2005-06-23")), scores)
})

test_that("fill values, and values far from those that were seen, are warned of at every way in", {
  skip_without_fits()
  fit <- tiny_fit(wave(12), window = 3, scale = TRUE)
  filled <- wave(12)
  filled[, 1, 1] <- -9999
  for (way in ways_in) {
    expect_warning(way(fit, filled), "-9999", class = "torchmem_warning_fill_value")
    expect_warning(way(fit, wave(12) * 30), class = "torchmem_warning_range")
    expect_warning(way(fit, wave(12) + 273), class = "torchmem_warning_range")
    expect_no_warning(way(fit, wave(12) * 3))
  }
  labels <- array(rep(c(0, 1, 2, 1), each = 12 * 10), c(12, 5, 8))
  expect_no_warning(tiny_fit(labels, window = 3, scale = TRUE))
})

test_that("an update masks only the cells that have never had a target, and scores count their values", {
  skip_without_fits()
  series <- wave(20)
  series[, 1, 1] <- NA
  cloudy <- series[17:20, , ]
  cloudy[4, , 1:4] <- NA
  update <- function(fit) convlstm_fit(cloudy, resume = fit, epochs = 1, progress = FALSE)
  updated <- update(tiny_fit(series, window = 3))
  expect_equal(which(is.na(predict(updated, series))), 1)
  expect_equal(unique(suppressWarnings(convlstm_score(updated, series, from = 11))$count), 10 * 39)
  expect_false(anyNA(predict(update(tiny_fit(wave(20), window = 3)), series)))
})

test_that("a window that is all missing has no forecast", {
  skip_without_fits()
  beams <- moving_beams(3)
  fit <- tiny_fit(beams)
  beams[2, , , , ] <- NA
  beams[3, 1:4, , , ] <- NA
  expect_equal(rowMeans(is.na(predict(fit, newdata = beams[, 1:5, , , , drop = FALSE]))), c(0, 1, 0))
  expect_input_error(residuals(fit), "no copy of its data")
})

test_that("only samples that a fit never trained on calibrate its bands, and old factors say so", {
  skip_without_fits()
  withr::local_seed(1)
  series <- array(stats::rnorm(100 * 12), c(100, 3, 4))
  samples <- array(stats::rnorm(100 * 3 * 12), c(100, 3, 1, 3, 4))
  for (x in list(series, samples)) {
    first <- function(count) take_along(x, 1, seq_len(count))
    fit <- tiny_fit(first(70), window = if (length(dim(x)) == 3) 2, quantiles = c(0.1, 0.9))
    update <- function(x) convlstm_fit(x, resume = fit, validation = 0.2, epochs = 1, progress = FALSE)
    expect_message(again <- update(first(75)), "never\\s+trained\\s+on,\\s+not\\s+5")
    expect_identical(again$data$stretch, fit$data$stretch)
    expect_output(print(again), "calibrated for the earlier weights of epoch 2")
    expect_output(print(expect_no_message(update(x))), "calibrated on held-out errors")
  }
})

test_that("a fit is scored on its own validation part, and from a year", {
  skip_without_fits()
  fit <- tiny_fit(wave(23), window = 3, validation = 0.25)
  expect_equal(expect_no_warning(convlstm_score(fit, wave(23))), convlstm_score(fit, wave(23), from = 19))
  expect_warning(convlstm_score(fit, wave(23), from = 18), class = "torchmem_warning_seen")
  expect_equal(convlstm_score(fit, wave(30)), convlstm_score(fit, wave(30), from = 24))

  skip_if_not_installed("terra")
  yearly <- wave_raster()
  terra::time(yearly, tstep = "years") <- 1981:1992
  fit <- tiny_fit(yearly[[1:8]], window = 3)
  expect_equal(convlstm_score(fit, yearly, from = 1990), convlstm_score(fit, yearly, from = 10))
  expect_input_error(convlstm_score(fit, yearly, from = 2020), "a time within")
})

test_that("a stars object that disagrees with itself is refused, and a curvilinear one has no false axes", {
  skip_without_fits()
  skip_if_not_installed("stars")
  x <- stars::st_as_stars(array(aperm(wave(8), 3:1), c(x = 8, y = 5, time = 8)))
  broken <- unclass(x)
  dim(broken[[1]]) <- c(5, 8, 8)
  expect_input_error(tiny_fit(`class<-`(broken, "stars"), window = 3), "say \\(8, 5, 8\\)")

  lon <- outer(1:8, 1:5, function(i, j) i + j / 2)
  curved <- stars::st_as_stars(x, curvilinear = list(x = lon, y = outer(1:8, 1:5, function(i, j) 40 + j - i / 4)))
  fit <- tiny_fit(curved, window = 3)
  axes <- rlang::env(centres = list())
  local_mocked_bindings(draw_coordinates = function(side, centres) axes$centres[[side]] <- centres)
  withr::with_pdf(NULL, plot(fit, which = "truth"))
  expect_equal(axes$centres, list(1:8, 5:1))
  expect_input_error(tiny_fit(curved, window = 3, weights = "area"), "a latitude for each row")
})

test_that("a fit and a log are the same under any way of printing numbers", {
  skip_without_fits()
  fit <- tiny_fit(wave(), window = 3)
  expected <- predict(fit, wave())
  withr::local_options(scipen = -5, OutDec = ",")
  expect_equal(predict(fit, wave()), expected)
  expect_named(tiny_fit(wave(), window = 3)$weights, names(fit$weights))
  path <- withr::local_tempfile()
  with_mem_manage(log = path, reset = TRUE, {
    mem_step(size = 10)
    mem_epoch(loss = 0.5)
  })
  expect_equal(expect_no_warning(mem_report(path))$loss, 0.5)
  expect_equal(mem_report(path, "step")$size, 10)
})
