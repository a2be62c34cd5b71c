# lint.R JOBS FILE...: prints the lints of those files, and fails if there are any.
args <- commandArgs(trailingOnly = TRUE)
invisible(loadNamespace("lintr")) # for its print method
lints <- parallel::mclapply(args[-1], lintr::lint, mc.cores = as.integer(args[[1]]))
for (found in Filter(length, lints)) {
  print(found)
}
quit(status = any(lengths(lints) > 0))
