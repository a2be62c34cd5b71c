skip_without_fits <- function() {
  testthat::skip_if_not(has_fit_engine(), "there is neither LibTorch nor R torch's runtime")
}

# A fit whose weights are still the initial ones.
unmoved_fit <- function(..., hidden_dims = 3) {
  tiny_fit(..., hidden_dims = hidden_dims, epochs = 1, learning_rate = 1e-12)
}

# A series of two channels, (time, channel, height, width), with a cycle of 4, land and a gap. And what goes
# with it, three steps further into the future.
rich_data <- function() {
  withr::local_seed(1)
  x <- array(stats::rnorm(16 * 2 * 5 * 7), c(16, 2, 5, 7), list(NULL, c("heat", "salt"), NULL, NULL))
  x <- x + cospi(1:16 / 2) + rep(c(280, 35), each = 16)
  x[,, 2, 3] <- NA # nolint: commas_linter.
  x[7, 1, 4, 4] <- NA
  list(
    x = x,
    static = matrix(stats::runif(35, 0, 900), 5),
    weights = matrix(stats::runif(35), 5),
    index = stats::rnorm(19),
    wind = array(stats::rnorm(19 * 35), c(19, 1, 5, 7))
  )
}

rich_future <- function(data, times) {
  list(index = data$index[times], wind = data$wind[times, , , , drop = FALSE])
}

# A fit that uses every option. Its few samples are let calibrate it.
rich_fit <- function(data = rich_data(), ..., epochs = 2) {
  withr::local_seed(2)
  testthat::local_mocked_bindings(samples_to_calibrate = 2, .package = "torchmem")
  tiny_fit(
    data$x,
    window = 2,
    horizon = 3,
    season = 4,
    static = data$static,
    future = rich_future(data, 1:16),
    quantiles = c(0.1, 0.9),
    calibration = 0.2,
    weights = data$weights,
    residual = TRUE,
    patch = 2,
    hidden_dims = c(4, 3),
    batch_size = 4,
    learning_rate = 0.01,
    schedule = "cosine",
    teacher_epochs = 3,
    clip = 0.05,
    validation = 0.2,
    epochs = epochs,
    ...
  )
}

# The fit that an interrupt of `code` leaves, once that interrupt has reached the caller.
interrupted_fit <- function(code, pattern) {
  testthat::expect_message(outcome <- tryCatch(code, interrupt = function(condition) "stopped"), pattern)
  testthat::expect_identical(outcome, "stopped")
  convlstm_last_fit()
}

# Until the test ends, every file counts as large, and is read a few rows and layers at a time.
local_small_blocks <- function(frame = parent.frame()) {
  testthat::local_mocked_bindings(
    most_values_in_memory = 10,
    cells_per_strip = 40,
    values_per_read = 300,
    .package = "torchmem",
    .env = frame
  )
}

# Two years and a half of months, (y, x, time), with a cycle, land and clouds.
cloudy_values <- function(height = 12, width = 14, steps = 30) {
  withr::local_seed(1)
  values <- aperm(20 + wave(steps, height, width) + cospi(seq_len(steps) / 6), c(2, 3, 1))
  values <- round(values + stats::rnorm(length(values), sd = 0.1), 2)
  values[sample(length(values), length(values) / 10)] <- NA
  values[2:3, 4, ] <- NA
  values[7, 7, 5:steps] <- NA
  values
}

monthly_raster <- function(values = cloudy_values()) {
  x <- terra::rast(values, extent = terra::ext(0, ncol(values), 0, nrow(values)), crs = "EPSG:32633")
  terra::time(x) <- seq(as.Date("2000-01-01"), by = "month", length.out = terra::nlyr(x))
  x
}

# The same raster, from a file that lasts until the test ends.
in_file <- function(x, frame = parent.frame()) {
  path <- file.path(withr::local_tempdir(.local_envir = frame), "x.tif")
  terra::writeRaster(x, path, datatype = if (any(terra::is.factor(x))) "INT1U" else "FLT8S")
  saved <- terra::rast(path)
  terra::time(saved) <- terra::time(x)
  saved
}
