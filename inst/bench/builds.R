# The portable build's time against the full build's, on the tutorial and long shapes or on those named on
# the command line. It needs the full build, which carries both libraries.
source(system.file("bench", "protocol.R", package = "torchmem"))
stopifnot(torchmem::torchmem_sitrep()$build == "full")

in_build <- function(build, mode) {
  list(command = c("env", paste0("TORCHMEM_BUILD=", build), r_worker("fused")), mode = mode)
}

wanted <- commandArgs(trailingOnly = TRUE)
for (name in if (length(wanted) > 0) wanted else c("tutorial", "long")) {
  for (mode in c("store", "recompute", "infer")) {
    contenders <- lapply(c(full = "full", portable = "portable"), in_build, mode)
    table <- compare(contenders, bench_shapes[[name]], rounds = 5)
    table$`x full` <- table$ms / table$ms[[1]]
    show_table(paste0(name, " (", bench_shapes[[name]], "), ", mode), table)
  }
}
