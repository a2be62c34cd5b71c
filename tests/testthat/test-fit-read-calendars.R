# A monthly or daily temperature with a yearly cycle, as a climate model would write it.
model_file <- function(calendar, origin, days, year = 360, frame = parent.frame()) {
  path <- withr::local_tempfile(fileext = ".nc", .local_envir = frame)
  axes <- list(
    ncdf4::ncdim_def("lon", "degrees_east", c(1, 2, 3, 4)),
    ncdf4::ncdim_def("lat", "degrees_north", c(1, 2, 3)),
    ncdf4::ncdim_def("time", paste("days since", names(origin)), days - origin, calendar = calendar)
  )
  variable <- ncdf4::ncvar_def("tas", "K", axes)
  file <- ncdf4::nc_create(path, variable)
  ncdf4::ncvar_put(file, variable, rep(285 - 10 * cospi(2 * days / year), each = 12))
  ncdf4::nc_close(file)
  path
}

skip_without_netcdf <- function() {
  skip_without_fits()
  for (package in c("CFtime", "ncdf4", "terra", "stars", "ncmeta")) {
    skip_if_not_installed(package)
  }
  skip_if_not("netCDF" %in% terra::gdal(drivers = TRUE)$name, "GDAL has no netCDF driver")
}

test_that("times go on in each model's calendar", {
  skip_if_not_installed("CFtime")
  following <- function(calendar, days) {
    times <- cf_times("days since 2000-01-01", calendar, days)
    format(later_times(times, read_clock(times, NULL, "x", NULL), 3))
  }
  expect_equal(following("360_day", 55:57), c("2000-02-29", "2000-02-30", "2000-03-01"))
  expect_equal(following("365_day", 55:57), c("2000-02-28", "2000-03-01", "2000-03-02"))
  expect_equal(following("all_leap", 366 + 55:57), c("2001-02-28", "2001-02-29", "2001-03-01"))
  expect_equal(following("360_day", 15 + 30 * 8:10), c("2000-12-16", "2001-01-16", "2001-02-16"))
  clock <- read_clock(cf_times("days since 2000-01-01", "360_day", 1:9), NULL, "x", NULL)
  expect_equal(clock_cycles(clock), 360)
  expect_input_error(read_clock(as.Date("2000-01-01") + 0:3, clock, "x", NULL), "360_day")
})

test_that("a file with another origin gets the season of its own dates", {
  skip_without_netcdf()
  training <- model_file("360_day", c("2001-01-01" = 0), 15 + 30 * 0:47)
  later <- model_file("360_day", c("2005-07-01" = 4.5 * 360), 15 + 30 * 54:59)
  readers <- list(terra::rast, function(path) suppressMessages(stars::read_ncdf(path)))
  for (read in readers) {
    fit <- quiet_fit(read(training), hidden_dims = 2, epochs = 1)
    forecast <- read_raster(predict(fit, read(later)), "x", NULL)
    expect_equal(c(forecast$view$data), rep(285 - 10 * cospi(1 / 12), 12), tolerance = 1e-4)
  }
  expect_named(predict(fit, terra::rast(later)), "2006-01-16")
})

test_that("days that the standard calendar lacks are read from a file, and named in forecasts", {
  skip_without_netcdf()
  x <- terra::rast(model_file("360_day", c("2001-01-01" = 0), 50:65 + 0.5))
  fit <- quiet_fit(x, hidden_dims = 2, epochs = 1)
  expect_named(predict(fit, x[[1:8]], horizon = 3), c("2001-02-29", "2001-02-30", "2001-03-01"))
  shifted <- terra::rast(model_file("360_day", c("2001-01-11" = 10), 60:75 + 0.5))
  expect_input_error(quiet_fit(x, shifted), "must cover the times from 2001-02-21")
})
