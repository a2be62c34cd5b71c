# Trains the tutorial's model, prints its memory by epoch, and draws the result.
#   Rscript demo.R [PNG [EPOCHS]]
library(torchmem)

args <- commandArgs(trailingOnly = TRUE)
picture <- c(args, "demo.png")[[1]]
epochs <- as.integer(c(args[-1], 100)[[1]])
set.seed(1)
beams <- moving_beams(100)

train_with_torch <- function() {
  torch::torch_manual_seed(1)
  device <- if (torch::cuda_is_available()) "cuda" else "cpu"
  movies <- torch::torch_tensor(beams, device = device)
  model <- nn_convlstm(input_dim = 1, hidden_dims = c(64, 1), kernel_sizes = c(3, 3))$to(device = device)
  optimizer <- torch::optim_adam(model$parameters)

  mem_manage()
  for (epoch in cli::cli_progress_along(seq_len(epochs), "Training")) {
    optimizer$zero_grad()
    forecast <- model(movies[, 1:5, , , ])[[2]][[2]][[1]]
    loss <- torch::nnf_mse_loss(forecast, movies[, 6, , , ])
    loss$backward()
    optimizer$step()
    mem_epoch(loss = loss)
  }
  list(report = mem_report(), forecast = as.array(forecast[1, 1, , ]$detach()$cpu()))
}

train_with_arrays <- function() {
  fit <- convlstm_fit(beams, epochs = epochs)
  list(report = mem_report(fit), forecast = predict(fit, beams[1, 1:5, , , , drop = FALSE])[1, 1, 1, , ])
}

if (torchmem_sitrep()$torch) {
  message("Training nn_convlstm() in an R torch loop.")
  result <- train_with_torch()
} else {
  message("R torch's runtime is missing, so training with convlstm_fit().")
  result <- train_with_arrays()
}
options(width = 140)
print(result$report)

draw_frame <- function(frame, title) {
  image(t(frame[24:1, ]), zlim = c(-0.2, 1), col = hcl.colors(64), asp = 1, axes = FALSE, main = title)
}
png(picture, width = 1100, height = 950, res = 120)
par(mfrow = c(2, 2), mar = c(4, 4.5, 3, 1))
draw_frame(beams[1, 6, 1, , ], "Truth")
draw_frame(pmax(result$forecast, -0.2), "Forecast")
plot(
  result$report$epoch,
  result$report$loss,
  type = "l",
  lwd = 2,
  xlab = "epoch",
  ylab = "MSE",
  main = "Loss"
)
plot(result$report, main = "Memory")
invisible(dev.off())
message("Wrote ", picture)
