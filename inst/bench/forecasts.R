# The bare call of convlstm_fit(), with only `horizon`, over three seeds.
#   Rscript forecasts.R [DATA SETS...]
library(torchmem)
source(system.file("bench", "forecast-data.R", package = "torchmem"))

show <- function(title, rows) {
  cat(title, "\n", sep = "")
  print(round(cbind(`colnames<-`(rows, seq_len(ncol(rows))), mean = rowMeans(rows)), 3))
}

run_seeds <- function(data, ...) {
  x <- first_frames(data$x, data$last)
  y <- data$y[seq_len(data$last)]
  lapply(c("seed 1" = 1, "seed 2" = 2, "seed 3" = 3), function(seed) {
    set.seed(seed)
    time <- system.time(fit <- convlstm_fit(x, y, horizon = data$horizon, ..., progress = FALSE))
    cat(sprintf("Seed %d took %.0f s.\n", seed, time[["elapsed"]]))
    scores <- convlstm_score(fit, data$x, from = data$last + 1, y = data$y)
    if (!is.null(y)) {
      past <- convlstm_hindcast(fit, data$x, from = data$last + 1, y = data$y)
      anomalies <- lapply(past[c("forecast", "truth")], function(values) {
        drop(values) - drop(past$baselines$climatology)
      })
      scores$correlation <- diag(stats::cor(anomalies$forecast, anomalies$truth, use = "pairwise.complete.obs"))
    }
    scores
  })
}

by_seed <- function(runs, column) {
  do.call(rbind, lapply(runs, function(scores) scores[[column]][scores$method == "convlstm"]))
}

wanted <- commandArgs(trailingOnly = TRUE)
for (name in if (length(wanted) > 0) wanted else c(names(forecast_data), "pacific_bands")) {
  cat("\n==", name, "\n")
  if (name == "pacific_bands") {
    runs <- run_seeds(forecast_data$pacific(), quantiles = c(0.05, 0.95))
    show("Coverage of the 90% band, by lead", by_seed(runs, "coverage"))
  } else {
    runs <- run_seeds(forecast_data[[name]]())
  }
  if (!is.null(runs[[1]]$correlation)) {
    show("Correlation of the anomalies, by lead", by_seed(runs, "correlation"))
  }
  baselines <- runs[[1]][runs[[1]]$method != "convlstm", ]
  show("RMSE, by lead", rbind(by_seed(runs, "rmse"), do.call(rbind, split(baselines$rmse, baselines$method))))
  show("Over the best baseline's", 1 - by_seed(runs, "skill"))
}
