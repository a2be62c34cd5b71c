# A GPT-2-style model does not fit even at batch size 1. With one line more it does, and so it does
# with its blocks checkpointed.
library(torchmem)
source(system.file("examples", "models.R", package = "torchmem"))

device <- if (torch::cuda_is_available()) "cuda" else "cpu"
# A device with room to spare is made small by a limit.
limit <- if (mem_stats(device)$total > "1 GiB") "400 MiB"
ids <- torch::torch_randint(1, 2000, c(1, 1024), dtype = torch::torch_long(), device = device)

train <- function(model) {
  optimizer <- torch::optim_adam(model$to(device = device)$parameters)
  for (step in 1:3) {
    optimizer$zero_grad()
    next_token_loss(model(ids), ids)$backward()
    optimizer$step()
  }
}

mem_manage(limit, device)
error <- tryCatch(train(gpt()), error = identity)
diagnosis <- print(mem_diagnose())
stopifnot(mem_explain(error)$cause == if (is.null(limit)) "full" else "limit", diagnosis$cause == "full")

rm(error)
mem_manage(limit, device, spill = TRUE)
train(gpt())
print(mem_report(by = "step"))
stopifnot(any(mem_report(by = "step")$spilled > 0))

mem_manage(limit, device)
train(gpt(wrap = nn_checkpoint))
cat("Finished, with a peak of", format(max(mem_report(by = "step")$peak)), "\n")
