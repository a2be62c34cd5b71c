# The tutorial's script for a GPU. The three lines marked "added" are all that torchmem changes.
# With "fused", nn_convlstm() also takes the place of the hand-written model.
#   Rscript tutorial-gpu.R [EPOCHS [handwritten|fused [MOVIES [HIDDEN]]]]
library(torch)
library(torchmem) # added
source(system.file("examples", "models.R", package = "torchmem"))

given <- commandArgs(trailingOnly = TRUE)
args <- replace(c(epochs = 100, model = "handwritten", movies = 100, hidden = 64), seq_along(given), given)
epochs <- as.integer(args[["epochs"]])
convlstm <- list(handwritten = handwritten_convlstm, fused = nn_convlstm)[[args[["model"]]]]
set.seed(1)
torch_manual_seed(1)

beams <- dataset(
  initialize = function(movies) self$movies <- movies,
  .getitem = function(i) list(x = self$movies[i, 1:5, ..], y = self$movies[i, 6, ..]),
  .length = function() nrow(self$movies)
)
loader <- dataloader(beams(torch_tensor(moving_beams(as.integer(args[["movies"]])))), batch_size = 100)
model <- convlstm(1, c(as.integer(args[["hidden"]]), 1), c(3, 3))$to(device = "cuda")
optimizer <- optim_adam(model$parameters)

mem_manage() # added
for (epoch in seq_len(epochs)) {
  coro::loop(
    for (batch in loader) {
      optimizer$zero_grad()
      forecast <- model(batch$x$to(device = "cuda"))[[2]][[2]][[1]]
      loss <- nnf_mse_loss(forecast, batch$y$to(device = "cuda"))
      loss$backward()
      optimizer$step()
    }
  )
  mem_epoch(loss = loss) # added
}

print(torchmem_sitrep()$cuda_layers, right = FALSE)
report <- print(mem_report())
# A managed loop lets up to 32 MiB of garbage stand, which only a small model notices.
early <- as.double(max(report$peak[1:3]))
stopifnot(as.double(max(report$peak)) - early < max(0.05 * early, 32 * 2^20), epochs < 100 || loss$item() < 0.002)
