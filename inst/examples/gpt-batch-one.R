# A GPT-2-style model does not fit even at batch size 1. With its blocks checkpointed, it does.
library(torchmem)
source(system.file("examples", "models.R", package = "torchmem"))

ids <- torch::torch_randint(1, 2000, c(1, 1024), dtype = torch::torch_long())

train <- function(model) {
  optimizer <- torch::optim_adam(model$parameters)
  for (step in 1:3) {
    optimizer$zero_grad()
    next_token_loss(model(ids), ids)$backward()
    optimizer$step()
  }
}

mem_manage(limit = "400 MiB")
error <- tryCatch(train(gpt()), error = identity)
diagnosis <- print(mem_diagnose())
stopifnot(mem_explain(error)$cause == "limit", diagnosis$cause == "full")

rm(error)
mem_manage(limit = "400 MiB")
train(gpt(wrap = nn_checkpoint))
cat("Finished, with a peak of", format(max(mem_report(by = "step")$peak)), "\n")
