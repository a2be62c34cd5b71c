# Spilling and checkpointing, on R torch. Each run has a process of its own, and the runs take turns.
source(system.file("bench", "protocol.R", package = "torchmem"))

# The GPT example's mean step time, and its peaks: resident over idle, and allocated from the third step on.
# "ample" may spill but has no need to.
run_loop <- function(variant, status_mib, steps = 8) {
  library(torchmem)
  source(system.file("examples", "models.R", package = "torchmem"), local = TRUE)
  idle <- status_mib("VmRSS")
  mem_manage(if (variant == "spilling") "400 MiB", spill = variant %in% c("spilling", "ample"))
  model <- get("gpt")(wrap = if (variant == "checkpointed") nn_checkpoint else identity)
  ids <- torch::torch_randint(1, 2000, c(1, 1024), dtype = torch::torch_long())
  optimizer <- torch::optim_adam(model$parameters)
  times <- vapply(seq_len(steps), FUN.VALUE = 0, function(step) {
    start <- Sys.time()
    optimizer$zero_grad()
    get("next_token_loss")(model(ids), ids)$backward()
    optimizer$step()
    as.numeric(Sys.time() - start, units = "secs")
  })
  peak <- max(as.numeric(mem_report(by = "step")$peak)[-(1:2)]) / 2^20
  # The mean, so that occasional collections count.
  c(ms = 1000 * mean(times[-(1:2)]), resident_mib = status_mib("VmHWM") - idle, allocated_mib = peak)
}

variants <- c("managed", "ample", "spilling", "checkpointed")
rounds <- as.integer(Sys.getenv("ROUNDS", 2))
runs <- replicate(rounds, sapply(variants, function(variant) callr::r(run_loop, list(variant, status_mib))))
show_table("GPT, 8 steps", data.frame(variant = variants, round(t(apply(runs, 1:2, stats::median)))))
