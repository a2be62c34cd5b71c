# The tutorial's loop passes 1 GiB by far, although its live tensors fit. One line keeps it under.
library(torchmem)
source(system.file("examples", "models.R", package = "torchmem"))

movies <- torch::torch_tensor(moving_beams(100))
model <- handwritten_convlstm(1, c(64, 1), c(3, 3))
optimizer <- torch::optim_adam(model$parameters)

train <- function(epochs) {
  for (epoch in seq_len(epochs)) {
    optimizer$zero_grad()
    loss <- torch::nnf_mse_loss(model(movies[, 1:5, , , ])[[2]][[2]][[1]], movies[, 6, , , ])
    loss$backward()
    optimizer$step()
    mem_epoch(loss = loss)
  }
}

train(5)
cat("Peak without the manager:", format(max(mem_report(device = "cpu")$peak)), "\n")
diagnosis <- print(mem_diagnose(mem_report(device = "cpu")))
stopifnot(max(mem_report(device = "cpu")$peak) > "1.25 GiB", diagnosis$cause == "garbage")

mem_manage(limit = "1 GiB", device = "cpu")
train(5)
cat("Peak with it:", format(max(mem_report(device = "cpu")$peak)), "\n")
stopifnot(max(mem_report(device = "cpu")$peak) <= "1 GiB")
