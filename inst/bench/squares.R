# Two 5 x 5 squares bounce on a 32 x 32 grid. From 10 frames, a fit that trains on all 10 leads and one that
# trains on a single lead each forecast the next 10. Each seed draws new movies and new weights.
#   Rscript squares.R [THREADS [HIDDEN [EPOCHS [SEEDS]]]]
library(torchmem)
arguments <- as.integer(commandArgs(trailingOnly = TRUE))
argument <- function(i, default) if (length(arguments) >= i) arguments[[i]] else default
threads <- argument(1, NULL)
hidden <- argument(2, 32)
epochs <- argument(3, 3)
seeds <- 10 + seq_len(argument(4, 3))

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

score <- function(training, held_out, horizon, learning_rate, seed) {
  set.seed(seed)
  time <- system.time(
    fit <- convlstm_fit(
      training[, seq_len(10 + horizon), , , , drop = FALSE],
      horizon = horizon,
      patch = 4,
      hidden_dims = hidden,
      epochs = epochs,
      batch_size = 4,
      learning_rate = learning_rate,
      schedule = "cosine",
      teacher_epochs = epochs,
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
  split(scores, scores$method)
}

for (seed in seeds) {
  set.seed(seed)
  training <- bouncing_squares(2000)
  held_out <- bouncing_squares(300)
  # Each fit has the learning rate that served it best on other movies.
  all_leads <- score(training, held_out, 10, 0.012, seed)
  one_lead <- score(training, held_out, 1, 0.005, seed)
  for (measure in c("mse", "mae")) {
    errors <- rbind(
      "horizon = 10" = all_leads$convlstm[[measure]],
      "horizon = 1" = one_lead$convlstm[[measure]],
      persistence = all_leads$persistence[[measure]],
      "blank frame" = apply(held_out[, 11:20, , , ], 2, mean)
    )
    colnames(errors) <- 1:10
    means <- rowMeans(errors)
    cat(sprintf(
      "Seed %d: %s by lead. The ratio of the fits' means is %.2f.\n",
      seed,
      toupper(measure),
      means[[1]] / means[[2]]
    ))
    print(round(cbind(errors, mean = means), 4), width = 120)
  }
}
