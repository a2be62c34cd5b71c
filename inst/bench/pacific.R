# The model of vignette("forecasting"), over three seeds. It needs the packages remote and terra.
#   Rscript pacific.R [LAST [THREADS]]
# It trains on months 1 to LAST, 288 by default, and scores the next 60.
library(torchmem)
arguments <- as.integer(commandArgs(trailingOnly = TRUE))
last <- if (length(arguments) > 0) arguments[[1]] else 288
threads <- if (length(arguments) > 1) arguments[[2]]

# NOAA's sea-surface temperatures (Reynolds et al. 2007), in which land is 0.
data(pacificSST, package = "remote")
sst <- terra::subst(terra::rast(pacificSST), 0, NA)
terra::time(sst) <- seq(as.Date("1982-01-01"), by = "month", length.out = 348)

runs <- lapply(1:3, function(seed) {
  set.seed(seed)
  time <- system.time(
    fit <- convlstm_fit(
      sst[[1:last]],
      window = 2,
      horizon = 6,
      season = 12,
      residual = TRUE,
      quantiles = c(0.05, 0.5, 0.95),
      static = list(terra::init(sst[[1]], "x"), terra::init(sst[[1]], "y")),
      patch = 2,
      hidden_dims = 8,
      dilations = list(c(3, 10)),
      epochs = 8,
      batch_size = 8,
      learning_rate = 0.003,
      schedule = "cosine",
      teacher_epochs = 0,
      threads = threads,
      progress = FALSE
    )
  )
  cat(sprintf("Seed %d trained in %.0f s of CPU time.\n", seed, time[["user.self"]] + time[["sys.self"]]))
  convlstm_score(fit, sst[[seq_len(last + 60)]], threads = threads)
})

show <- function(title, rows) {
  colnames(rows) <- 1:6
  cat("\n", title, " by lead, months ", last + 1, " to ", last + 60, "\n", sep = "")
  print(round(cbind(rows, mean = rowMeans(rows)), 3))
}
by_seed <- function(column) {
  rows <- lapply(runs, function(scores) scores[[column]][scores$method == "convlstm"])
  do.call(rbind, stats::setNames(rows, paste("seed", seq_along(runs))))
}
baselines <- runs[[1]][runs[[1]]$method != "convlstm", ]
show("RMSE", rbind(by_seed("rmse"), do.call(rbind, split(baselines$rmse, baselines$method))))
show("Coverage of the 90% band", by_seed("coverage"))
