# Two 5 x 5 squares bounce on a 32 x 32 grid. From 10 frames, a fit that trains on all 10 leads and one that
# trains on a single lead each forecast the next 10. The argument, if any, is the number of threads.
library(torchmem)
threads <- if (length(commandArgs(trailingOnly = TRUE)) > 0) as.integer(commandArgs(trailingOnly = TRUE))

# (sample, time, channel, height, width). Each square moves 1 or 2 pixels a frame along each axis.
bouncing_squares <- function(n, steps = 20, size = 32, side = 5) {
  room <- size - side
  path <- function() {
    travelled <- sample(0:room, 1) + sample(c(-2, -1, 1, 2), 1) * seq_len(steps)
    room - abs(travelled %% (2 * room) - room)
  }
  movies <- array(0, c(n, steps, 1, size, size))
  for (movie in rep(seq_len(n), each = 2)) {
    rows <- path()
    columns <- path()
    for (time in seq_len(steps)) {
      movies[movie, time, 1, rows[[time]] + seq_len(side), columns[[time]] + seq_len(side)] <- 1
    }
  }
  movies
}

set.seed(1)
training <- bouncing_squares(2000)
held_out <- bouncing_squares(100)

score <- function(horizon) {
  set.seed(1)
  time <- system.time(
    fit <- convlstm_fit(
      training[, seq_len(10 + horizon), , , , drop = FALSE],
      horizon = horizon,
      patch = 4,
      hidden_dims = 64,
      epochs = 4,
      batch_size = 4,
      learning_rate = 0.005,
      schedule = "cosine",
      teacher_epochs = 1,
      clip = 1,
      threads = threads,
      progress = FALSE
    )
  )
  cat(sprintf(
    "Horizon %d trained in %.0f s of CPU time.\n",
    horizon,
    time[["user.self"]] + time[["sys.self"]]
  ))
  scores <- convlstm_score(fit, held_out, horizon = 10, threads = threads)
  scores$mse <- scores$rmse^2
  scores
}

all_leads <- score(10)
one_lead <- score(1)
lit <- apply(held_out[, 11:20, , , ], 2, mean)
own <- function(scores, measure, method = "convlstm") scores[[measure]][scores$method == method]
for (measure in c("mse", "rmse", "mae")) {
  errors <- rbind(
    "horizon = 10" = own(all_leads, measure),
    "horizon = 1" = own(one_lead, measure),
    persistence = own(all_leads, measure, "persistence"),
    "blank frame" = if (measure == "rmse") sqrt(lit) else lit
  )
  colnames(errors) <- 1:10
  cat("\n", toupper(measure), " by lead, on 100 held-out movies\n", sep = "")
  print(round(cbind(errors, mean = rowMeans(errors)), 4), width = 120)
}
