# Writes src/exports.cpp and R/exports.R. Rcpp looks for bindings only at the top of src/, and ours are in
# the r/ folder of each adapter, so it is given a flat copy of them.
copy <- file.path(tempfile(), "torchmem")
dir.create(file.path(copy, "src"), recursive = TRUE)
bindings <- list.files("src", "^bind_.*[.]cpp$", recursive = TRUE)
stopifnot(
  file.copy(c("DESCRIPTION", "NAMESPACE"), copy),
  file.copy(file.path("src", bindings), file.path(copy, "src", chartr("/", "_", bindings)))
)
Rcpp::compileAttributes(copy)

publish <- function(from, to, comment) {
  lines <- readLines(file.path(copy, from))
  writeLines(c(paste(comment, "Written by `make docs`. Do not edit."), lines[-(1:2)]), to)
}
publish("src/RcppExports.cpp", "src/exports.cpp", "//")
publish("R/RcppExports.R", "R/exports.R", "#")
