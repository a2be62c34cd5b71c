# Judges the advice of mem_diagnose() by following it, on real loops that run out of memory. It needs the full build.
#
#   Rscript tools/dev/judge-advice.R FIRST_SEED LAST_SEED [every]
#
# With `every`, it also follows the later remedies that are said to fit.

arguments <- commandArgs(trailingOnly = TRUE)
stopifnot(
  "Give the first and the last seed" = length(arguments) >= 2,
  "The loops need the full build's limit" = !torchmem::mem_stats("cpu")$sampled
)

source("tests/testthat/helper-failures.R")
torch::torch_set_num_threads(1)

seeds <- seq(as.integer(arguments[[1]]), as.integer(arguments[[2]]))
results <- do.call(rbind, lapply(seeds, failures$judge, every = length(arguments) > 2))
fitted <- results$phase %in% "no failure"
results <- results[!fitted, ]
first <- results[results$rank == 1, ]
print(table(first[c("kind", "remedy")]))
print(results[!results$finishes, ], row.names = FALSE)
cat(sprintf("%d loops fitted as they were.\n", sum(fitted)))
cat(sprintf("The first remedy made %d of %d failing loops finish.\n", sum(first$finishes), nrow(first)))
if (length(arguments) > 2) {
  later <- results$finishes[results$rank > 1]
  cat(sprintf("Of the later ones that were said to fit, %d of %d did.\n", sum(later), length(later)))
}
