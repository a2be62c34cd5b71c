# Judges mem_diagnose() on real loops with a known cause. It needs R torch's runtime.
#
#   Rscript tools/dev/judge-diagnosis.R FIRST_SEED LAST_SEED [traces.rds]

arguments <- commandArgs(trailingOnly = TRUE)
stopifnot(
  "Give the first and the last seed" = length(arguments) >= 2,
  "The loops need the full build's exact figures" = !torchmem::mem_stats("cpu")$sampled
)

loops <- new.env(parent = asNamespace("torchmem"))
sys.source("tests/testthat/helper-loops.R", loops)
torch::torch_set_num_threads(1)

seeds <- seq(as.integer(arguments[[1]]), as.integer(arguments[[2]]))
records <- lapply(seeds, loops$record_loop)
if (length(arguments) > 2) {
  saveRDS(records, arguments[[3]], compress = "xz")
}

verdicts <- loops$judge_loops(records)
right <- verdicts$named == verdicts$cause
print(table(verdicts[c("kind", "named")]))
print(verdicts[!right, ], row.names = FALSE)
cat(sprintf("%d of %d loops (%.1f%%) were named rightly.\n", sum(right), length(right), 100 * mean(right)))
