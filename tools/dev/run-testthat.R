# Runs the R tests on the installed package, and writes "passed failed skipped" to the given file.
# A second argument picks test files by name.
args <- commandArgs(trailingOnly = TRUE)
Sys.setenv(NOT_CRAN = "true")
results <- as.data.frame(testthat::test_dir(
  "tests/testthat",
  filter = if (isTRUE(nzchar(args[2], keepNA = TRUE))) args[[2]],
  package = "torchmem",
  load_package = "installed",
  reporter = "check",
  stop_on_failure = FALSE
))
failed <- results$failed > 0 | results$error | results$warning > 0
skipped <- results$skipped & !failed
counts <- c(sum(!failed & !skipped), sum(failed), sum(skipped))
cat(sprintf(
  "R tests, %s build: %d passed, %d failed, %d skipped\n",
  torchmem::torchmem_sitrep()$build,
  counts[1],
  counts[2],
  counts[3]
))
writeLines(paste(counts, collapse = " "), args[[1]])
