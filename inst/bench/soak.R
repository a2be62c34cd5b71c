# 20,000 steps with forced collections, errors, interrupts and the manager switched on and off.
library(torchmem)
source(system.file("examples", "models.R", package = "torchmem"))
set.seed(1)

model <- nn_convlstm(1, c(4, 1), 3)
block <- nn_checkpoint(mlp(8, 16))
optimizer <- torch::optim_sgd(c(model$parameters, block$parameters), lr = 0.01)
interrupt <- function(...) tools::pskill(Sys.getpid(), tools::SIGINT)

step <- function(event) {
  optimizer$zero_grad()
  h <- model(torch::torch_rand(2, 3, 1, 8, 8))[[2]][[2]][[1]]
  torch::torch_empty(sample(1e6, 1))
  switch(
    event,
    on = mem_manage(limit = if (stats::runif(1) < 0.5) "24 MiB", reset = FALSE),
    off = mem_unmanage(),
    collect = gc(full = stats::runif(1) < 0.2),
    checkpoint = h <- block(h),
    refused = torch::torch_empty(2^24, 2^24),
    bad_input = model(h),
    bad_graph = h <- h$exp()$mul_(2), # fails in backward
    interrupt = c(interrupt(), Sys.sleep(1))
  )
  h$square()$mean()$backward()
  optimizer$step()
  mem_step(event = event)
  "finished"
}

level <- function() {
  mem_unmanage()
  for (pass in 1:3) {
    mem_release("cpu")
  }
  mem_stats("cpu")
}

events <- c(
  none = 900,
  on = 20,
  off = 10,
  collect = 10,
  checkpoint = 30,
  refused = 2,
  bad_input = 10,
  bad_graph = 10,
  interrupt = 8
)
run <- function(steps) {
  table(vapply(sample(names(events), steps, TRUE, events), FUN.VALUE = "", function(event) {
    tryCatch(step(event), error = function(error) "error", interrupt = function(condition) "interrupted")
  }))
}

invisible(c(step("checkpoint"), run(500)))
start <- level()
report <- function(steps, stats) {
  cat(steps, "steps:", format(stats$allocated), "allocated,", format(stats$resident), "resident\n")
}
report(0, start)
for (quarter in 1:4) {
  outcomes <- run(5000)
  end <- level()
  report(5000 * quarter, end)
  cat(" ", toString(paste(outcomes, names(outcomes))), "\n")
  stopifnot("No interrupt arrived: run the soak in the foreground." = "interrupted" %in% names(outcomes))
}
stopifnot(end$allocated == start$allocated)
