# Peak allocated memory of a managed training loop on the tutorial's shape, on "cuda".
library(torchmem)
options(torchmem.cuda = "cudnn") # emulating the fused kernels would take hours at this size
source(system.file("examples", "models.R", package = "torchmem"))

peak_mib <- function(model, batch) {
  mem_release()
  x <- torch::torch_rand(batch, 5, 1, 24, 24, device = "cuda")
  optimizer <- torch::optim_adam(model$to(device = "cuda")$parameters)
  with_mem_manage(
    for (step in seq_len(if (batch < 100) 8 else 2)) {
      optimizer$zero_grad()
      model(x)[[2]][[2]][[1]]$square()$mean()$backward()
      optimizer$step()
    }
  )
  as.double(max(mem_report(by = "step")$peak)) / 2^20
}

for (batch in c(20, 100)) {
  figures <- c(by_hand = peak_mib(handwritten_convlstm(1, c(64, 1), 3), batch))
  for (memory in c("store", "recompute")) {
    model <- nn_convlstm(1, c(64, 1), 3, memory = memory)
    estimate <- mem_estimate(model, c(batch, 5, 1, 24, 24), device = "cuda")$peak
    figures[paste0(memory, c("", "_estimate"))] <- c(peak_mib(model, batch), as.double(estimate) / 2^20)
  }
  print(c(batch = batch, round(figures)))
}
