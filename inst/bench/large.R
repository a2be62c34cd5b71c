# Memory and time on rasters that stay in their files, and the gain from workers. It needs Linux, terra, callr and
# mirai, and 1 GiB of disk.
#   Rscript large.R [base] [short] [layers] [cells] [epoch] [workers]

# Monthly waves with a yearly cycle and noise, as an uncompressed GeoTIFF of floats.
write_series <- function(path, side, layers) {
  x <- terra::rast(
    nrows = side,
    ncols = side,
    nlyrs = layers,
    extent = terra::ext(0, side, 0, side),
    crs = "EPSG:32633"
  )
  terra::time(x) <- seq(as.Date("1900-01-01"), by = "month", length.out = layers)
  terra::writeStart(x, path, overwrite = TRUE, gdal = c("COMPRESS=NONE", "INTERLEAVE=BAND"), progress = 0)
  for (rows in split(seq_len(side), ceiling(seq_len(side) * side * layers / 4e6))) {
    values <- outer(c(outer(seq_len(side), rows / 2, "+")), seq_len(layers), function(place, month) {
      288 + 5 * cospi(month / 6) + sin(place / 9 - month / 2.3) + stats::rnorm(length(place), sd = 0.1)
    })
    terra::writeValues(x, values, rows[[1]], length(rows))
  }
  terra::writeStop(x)
}

# Runs one job in a new process. Gives its seconds, and its peak resident memory over that of the idle process.
measure <- function(job, path, fit_path) {
  callr::r(args = list(job, path, fit_path), function(job, path, fit_path) {
    library(torchmem)
    mib <- function(key) as.double(gsub("\\D", "", grep(key, readLines("/proc/self/status"), value = TRUE))) / 1024
    x <- terra::rast(path)
    trained <- terra::nlyr(x) - 4
    idle <- mib("VmRSS")
    set.seed(1)
    fit <- if (job != "fit") readRDS(fit_path)
    seconds <- system.time(switch(
      job,
      fit = fit <- convlstm_fit(x[[seq_len(trained)]], epochs = 2, progress = FALSE),
      forecast = predict(fit, x, filename = tempfile(fileext = ".tif")),
      score = convlstm_score(fit, x, from = trained + 1)
    ))[["elapsed"]]
    peak <- mib("VmHWM") - idle
    if (job == "fit") {
      saveRDS(fit, fit_path, compress = FALSE)
    }
    c(seconds = seconds, peak_mib = peak, climatology_mib = length(fit$data$season$x) / 2^17)
  })
}

time_epochs <- function(x, ...) {
  set.seed(1)
  fit <- suppressMessages(torchmem::convlstm_fit(x, ..., calibration = 0, progress = FALSE))
  stats::median(fit$memory$seconds[-1])
}

# The side of the grid, and the layers. The last two are ten times the short one.
sizes <- list(base = c(794, 154), short = c(794, 30), layers = c(794, 300), cells = c(2511, 30))
path <- tempfile(fileext = ".tif")
wanted <- commandArgs(trailingOnly = TRUE)
for (name in if (length(wanted) > 0) wanted else c(names(sizes), "epoch", "workers")) {
  cat("\n==", name, "\n")
  if (name == "workers") {
    beams <- torchmem::moving_beams(100)
    seconds <- replicate(
      3,
      vapply(c(one = 0, two = 2), FUN.VALUE = 0, function(workers) {
        mirai::daemons(workers)
        on.exit(mirai::daemons(0))
        time_epochs(beams, epochs = 8, threads = 1)
      })
    )
    print(round(rbind(seconds, ratio = seconds[1, ] / seconds[2, ]), 2))
  } else if (name == "epoch") {
    x <- write_series(path, 794, 60)
    in_memory <- terra::rast(x, vals = terra::values(x))
    seconds <- replicate(2, c(file = time_epochs(x, epochs = 4), memory = time_epochs(in_memory, epochs = 4)))
    print(round(rbind(seconds, ratio = seconds[1, ] / seconds[2, ]), 2))
  } else {
    write_series(path, sizes[[name]][[1]], sizes[[name]][[2]])
    cat(sprintf("The file has %.0f MiB.\n", file.size(path) / 2^20))
    print(round(t(vapply(c("fit", "forecast", "score"), measure, double(3), path, tempfile())), 1))
  }
}
