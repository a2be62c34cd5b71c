# The manager and checkpointing, on R torch. Each run has a process of its own, and the runs of a
# comparison take turns. Names on the command line pick comparisons.
source(system.file("bench", "protocol.R", package = "torchmem"))

# Mean step time, and peaks: resident over idle, and allocated from the third step on. "unpaced" is
# managed without collections within a step, and "ample" may spill but has no need to.
run_loop <- function(workload, variant, steps) {
  env <- c(callr::rcmd_safe_env(), if (variant == "portable") c(TORCHMEM_BUILD = "portable"))
  callr::r(args = list(workload, variant, steps), env = env, function(workload, variant, steps) {
    if (variant != "plain") {
      loadNamespace("torchmem")
    }
    models <- new.env()
    sys.source(system.file("examples", "models.R", package = "torchmem"), models)
    status <- function(field) {
      lines <- readLines("/proc/self/status")
      as.numeric(gsub("[^0-9]", "", lines[startsWith(lines, field)])) / 1024
    }
    idle <- status("VmRSS")
    if (variant == "unpaced") {
      options(torchmem.collection_budget = 0)
    }
    if (variant != "plain") {
      torchmem::mem_manage(if (variant == "spilling") "400 MiB", spill = variant %in% c("spilling", "ample"))
    }
    setup <- switch(
      workload,
      tiny = list(models$mlp(10, 10), torch::torch_randn(8, 10)),
      mlp = list(models$mlp(), torch::torch_randn(1000, 100)),
      tutorial = list(models$handwritten_convlstm(1, c(64, 1), 3), torch::torch_rand(100, 5, 1, 24, 24)),
      resnet = list(models$resnet(), torch::torch_randn(32, 3, 64, 64)),
      gpt = list(
        models$gpt(wrap = if (variant == "checkpointed") torchmem::nn_checkpoint else identity),
        torch::torch_randint(1, 2000, c(1, 1024), dtype = torch::torch_long())
      )
    )
    loss <- switch(
      workload,
      tutorial = function(out) out[[2]][[2]][[1]]$square()$mean(),
      gpt = function(out) models$next_token_loss(out, setup[[2]]),
      function(out) out$square()$mean()
    )
    optimizer <- torch::optim_adam(setup[[1]]$parameters)
    times <- vapply(seq_len(steps), FUN.VALUE = 0, function(step) {
      start <- Sys.time()
      optimizer$zero_grad()
      loss(setup[[1]](setup[[2]]))$backward()
      optimizer$step()
      as.numeric(Sys.time() - start, units = "secs")
    })
    is_exact <- !variant %in% c("plain", "portable")
    peak <- if (is_exact) max(as.numeric(torchmem::mem_report(by = "step")$peak)[-(1:2)]) / 2^20 else NA
    # The mean, so that occasional collections count.
    c(ms = 1000 * mean(times[-(1:2)]), resident_mib = status("VmHWM") - idle, allocated_mib = peak)
  })
}

comparisons <- list(
  tiny = list(variants = c("plain", "managed", "ample", "portable"), steps = 1500, rounds = 5),
  mlp = list(variants = c("plain", "managed", "portable"), steps = 120, rounds = 2),
  tutorial = list(variants = c("unpaced", "managed", "plain", "portable"), steps = 10, rounds = 2),
  resnet = list(variants = c("unpaced", "managed"), steps = 26, rounds = 3),
  gpt = list(variants = c("managed", "unpaced", "ample", "spilling", "checkpointed"), steps = 8, rounds = 2)
)

wanted <- commandArgs(trailingOnly = TRUE)
for (name in if (length(wanted) > 0) wanted else names(comparisons)) {
  plan <- comparisons[[name]]
  runs <- replicate(plan$rounds, sapply(plan$variants, run_loop, workload = name, steps = plan$steps))
  medians <- t(apply(runs, 1:2, stats::median))
  table <- data.frame(
    variant = c(plan$variants, paste(plan$variants[-1], "/", plan$variants[[1]])),
    round(rbind(medians, sweep(medians[-1, , drop = FALSE], 2, medians[1, ], "/")), 2),
    row.names = NULL
  )
  show_table(paste0(name, ", ", plan$steps, " steps"), table)
}
