# An LSTM dies at its 170th batch, whose sequences are unusually long. It finishes in pieces.
library(torchmem)
source(system.file("examples", "models.R", package = "torchmem"))

model <- lstm_regressor(features = 16, hidden = 64)
optimizer <- torch::optim_adam(model$parameters)
loss_fn <- function(batch) torch::nnf_mse_loss(model(batch$x), batch$y)

train <- function(backward) {
  for (i in 1:200) {
    steps <- if (i == 170) 2000 else 10 + i %% 20
    batch <- list(x = torch::torch_randn(64, steps, 16), y = torch::torch_randn(64, 1))
    optimizer$zero_grad()
    tryCatch(backward(batch), finally = mem_step(length = steps))
    optimizer$step()
  }
}

mem_manage(limit = "200 MiB")
error <- tryCatch(train(function(batch) loss_fn(batch)$backward()), error = identity)
print(mem_explain(error))
diagnosis <- print(mem_diagnose())
stopifnot(diagnosis$cause == "spike", diagnosis$step == 170, diagnosis$tags$length == 2000)

mem_manage(limit = "200 MiB")
train(function(batch) mem_microbatch(batch, loss_fn, model$parameters))
cat("Finished, with a peak of", format(max(mem_report(by = "step")$peak)), "\n")
