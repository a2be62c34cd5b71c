# run-testthat.R COUNTS HAS [FILTER]: runs the R tests on the installed package, and writes
# "passed failed skipped" to the file COUNTS. FILTER picks test files by name.
#
# HAS lists what this set-up should provide, such as "libtorch card". A test that skips for want of any
# of that, or for a reason that is not in the table below, counts as failed.
args <- commandArgs(trailingOnly = TRUE)
has <- strsplit(args[[2]], " ")[[1]]

# The reasons that a set-up may give, by what it lacks.
excuses <- c(
  runtime = "runtime \\(lantern\\) is not installed",
  libtorch = "it needs a build that links to LibTorch",
  engine = "there is neither LibTorch nor R torch's runtime",
  sampling = "it needs the portable build",
  no_runtime = "R torch's runtime is installed",
  card = "it needs the simulated card|there is no GPU",
  card_allocator = "this build has no CUDA allocator",
  torch_counters = "R torch was built without CUDA",
  rasters = "\\{(terra|stars|sf)\\} (is not installed|cannot be loaded)",
  netcdf = "\\{(CFtime|ncdf4|ncmeta)\\} (is not installed|cannot be loaded)|GDAL has no netCDF driver",
  mirai = "\\{mirai\\} (is not installed|cannot be loaded)",
  luz = "\\{(luz|safetensors)\\} (is not installed|cannot be loaded)",
  linux = "On Windows|this system does not list open files"
)
has <- c(
  has,
  if (any(c("runtime", "libtorch") %in% has)) "engine",
  if (!"libtorch" %in% has) "sampling",
  if (!"runtime" %in% has) "no_runtime",
  if (all(c("card", "libtorch") %in% has)) "card_allocator",
  if (Sys.info()[["sysname"]] == "Linux") "linux"
)
stopifnot(has %in% names(excuses))

Sys.setenv(NOT_CRAN = "true")
results <- as.data.frame(testthat::test_dir(
  "tests/testthat",
  filter = if (length(args) > 2) args[[3]],
  package = "torchmem",
  load_package = "installed",
  reporter = "check",
  stop_on_failure = FALSE
))

skip_reason <- function(expectations) {
  paste(vapply(Filter(function(x) inherits(x, "expectation_skip"), expectations), conditionMessage, ""), collapse = "")
}
reasons <- vapply(results$result, skip_reason, "")
unexcused <- results$skipped & !grepl(paste(excuses[!names(excuses) %in% has], collapse = "|"), reasons)
cat(sprintf("Should not have skipped: %s (%s)\n", results$test[unexcused], reasons[unexcused]), sep = "")

failed <- results$failed > 0 | results$error | results$warning > 0 | unexcused
cat(sprintf("Failed: %s: %s\n", results$file[failed], results$test[failed]), sep = "")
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
