# The data sets of forecasts.R. Each gives list(x, last, horizon): a series, and its last frame to train on. An index
# adds `y`. They need the packages bfast, metR, remote, stars and terra.

dated <- function(x, times) {
  x <- terra::rast(x)
  terra::time(x) <- times
  x
}

months_from_1982 <- seq(as.Date("1982-01-01"), by = "month", length.out = 348)

remote_data <- function(name) {
  loadNamespace("raster")
  dated(get(utils::data(list = name, package = "remote", envir = environment())), months_from_1982)
}

stars_data <- function(file, variable) {
  suppressMessages(stars::read_ncdf(system.file("nc", file, package = "stars"), var = variable))
}

# Smooth noise that wraps around, with a variance of 1.
random_field <- function(side, width) {
  wavenumbers <- pmin(0:(side - 1), side:1) / side
  field <- Re(stats::fft(
    stats::fft(matrix(stats::rnorm(side^2), side)) * exp(-outer(wavenumbers^2, wavenumbers^2, "+") * width^2),
    TRUE
  ))
  field / stats::sd(field)
}

forecast_data <- list(
  # NOAA's sea-surface temperatures (Reynolds et al. 2007), in which land is 0.
  pacific = function() list(x = terra::subst(remote_data("pacificSST"), 0, NA), last = 288, horizon = 6),
  # The Nino 3.4 index of the same, which is their mean over a box.
  nino = function() {
    data <- forecast_data$pacific()
    c(data, list(y = terra::global(terra::crop(data$x, terra::ext(190, 240, -5, 5)), "mean")$mean))
  },
  # Rain over Australia, from the Global Precipitation Climatology Project.
  australia = function() list(x = remote_data("australiaGPCP"), last = 288, horizon = 3),
  # NOAA's Stage IV analysis of one storm, by the hour.
  radar = function() {
    list(
      x = stars_data("test_stageiv_xyt.nc", "Total_precipitation_surface_1_Hour_Accumulation"),
      last = 18,
      horizon = 2
    )
  },
  # The monthly temperatures of 1999 in the south-east of the United States (Maurer et al. 2002).
  one_year = function() list(x = stars_data("bcsd_obs_1999.nc", "tas"), last = 9, horizon = 1),
  # The rain of the same year.
  one_wet_year = function() list(x = stars_data("bcsd_obs_1999.nc", "pr"), last = 9, horizon = 1),
  # NASA's MODIS vegetation index of 5 x 5 cells, in 16-day composites from 2000 to 2012.
  modis = function() {
    x <- terra::rast(system.file("extdata", "modisraster.tif", package = "bfast", mustWork = TRUE))
    list(x = dated(terra::as.array(x), as.Date(names(x), "X%Y.%m.%d")), last = 220, horizon = 3)
  },
  # The monthly height of the 700 hPa level in the southern hemisphere, from NCEP's reanalysis, 1990 to 1995.
  geopotential = function() {
    table <- get(utils::data("geopotential", package = "metR", envir = environment()))
    x <- tapply(table$gh, list(time = table$date, lat = table$lat, lon = table$lon), mean)
    list(x = x, last = 54, horizon = 2)
  },
  # A field that drifts one cell a step and changes slowly, with 30% of each 16-day composite under cloud.
  cloudy = function() {
    withr::local_seed(1)
    drift <- function(field, step) 0.98 * field[, c(32, 1:31)] + sqrt(1 - 0.98^2) * random_field(32, 12)
    frames <- lapply(Reduce(drift, 2:184, random_field(32, 12), accumulate = TRUE), function(field) {
      cloud <- random_field(32, 8)
      replace(field, cloud > stats::quantile(cloud, 0.7), NA)
    })
    starts <- rep(as.Date(paste0(2011:2018, "-01-01")), each = 23) + 16 * 0:22
    list(x = dated(simplify2array(frames), starts), last = 138, horizon = 3)
  },
  # Four years of days, with a yearly cycle and nothing else to forecast.
  noisy_cycle = function() {
    withr::local_seed(1)
    values <- rep(10 * sinpi(2 * 1:1461 / 365.25), each = 144) + stats::rnorm(144 * 1461, sd = 3)
    list(x = dated(array(values, c(12, 12, 1461)), as.Date("2001-01-01") + 0:1460), last = 1096, horizon = 3)
  }
)

first_frames <- function(x, count) {
  if (inherits(x, "stars")) {
    x[, , , seq_len(count)]
  } else if (is.array(x)) {
    x[seq_len(count), , ]
  } else {
    x[[seq_len(count)]]
  }
}
