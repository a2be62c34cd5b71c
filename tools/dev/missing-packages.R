# missing-packages.R DESCRIPTION NAME...: prints those that are absent, or older than its Suggests allows.
args <- commandArgs(trailingOnly = TRUE)
suggests <- trimws(strsplit(read.dcf(args[[1]], "Suggests"), ",")[[1]])

is_missing <- function(package) {
  bounds <- gsub(".*>=|[ )]", "", suggests[startsWith(suggests, paste(package, "(>="))])
  !nzchar(system.file(package = package)) || any(utils::packageVersion(package) < bounds)
}
cat(Filter(is_missing, args[-1]))
