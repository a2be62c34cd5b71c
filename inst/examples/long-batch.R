# An LSTM dies at its 170th batch, whose sequences are unusually long. It finishes in pieces.
library(torchmem)
source(system.file("examples", "models.R", package = "torchmem"))

device <- if (torch::cuda_is_available()) "cuda" else "cpu"
# A device with room to spare is made small by a limit.
limit <- if (mem_stats(device)$total > "1 GiB") "200 MiB"
model <- lstm_regressor(features = 16, hidden = 64)$to(device = device)
optimizer <- torch::optim_adam(model$parameters)
loss_fn <- function(batch) torch::nnf_mse_loss(model(batch$x), batch$y)

train <- function(backward) {
  for (i in 1:200) {
    steps <- if (i == 170) 2000 else 10 + i %% 20
    batch <- list(
      x = torch::torch_randn(64, steps, 16, device = device),
      y = torch::torch_randn(64, 1, device = device)
    )
    optimizer$zero_grad()
    tryCatch(backward(batch), finally = mem_step(length = steps))
    optimizer$step()
  }
}

mem_manage(limit, device)
error <- tryCatch(train(function(batch) loss_fn(batch)$backward()), error = identity)
print(mem_explain(error))
diagnosis <- print(mem_diagnose())
stopifnot(diagnosis$cause == "spike", diagnosis$step == 170, diagnosis$tags$length == 2000)

mem_manage(limit, device)
train(function(batch) mem_microbatch(batch, loss_fn, model$parameters))
cat("Finished, with a peak of", format(max(mem_report(by = "step")$peak)), "\n")
