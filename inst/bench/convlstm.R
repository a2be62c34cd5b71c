# Training and inference on the four standard shapes, or on those named on the command line.
source(system.file("bench", "protocol.R", package = "torchmem"))

has_torch <- torchmem::torchmem_sitrep()$build == "full"
peak_gflops <- as.numeric(system2(Sys.getenv("TORCHMEM_PEAK"), bench_threads, stdout = TRUE))
cat(sprintf("%d threads, %.0f GFLOP/s multiply-add peak\n", bench_threads, peak_gflops))
if (!has_torch) {
  cat("R torch's runtime is missing: torchmem is timed from C++, and the hand-written R model is left out.\n")
}

# What direct convolution needs, leaving out the zero state. A faster algorithm can pass 100%.
direct_gflop <- function(shape, mode) {
  words <- strsplit(shape, " ")[[1]]
  sizes <- as.numeric(words[1:5])
  hidden <- as.numeric(strsplit(words[[6]], ",")[[1]])
  inputs <- c(sizes[[3]], hidden)[seq_along(hidden)]
  channel_steps <- inputs * sizes[[2]] + hidden * (sizes[[2]] - 1)
  forward <- 2e-9 * prod(sizes[c(1, 4, 5)]) * as.numeric(words[[7]])^2 * sum(4 * hidden * channel_steps)
  if (mode == "infer") forward else 3 * forward
}

contenders <- function(mode, name) {
  entry <- function(command, own_mode = mode) list(command = command, mode = own_mode)
  all <- list()
  all[[paste("torchmem", mode)]] <- entry(torchmem_worker())
  if (mode == "store") {
    all$`torchmem recompute` <- entry(torchmem_worker(), "recompute")
    all$`convlstm_fit()` <- if (name == "tutorial") entry(r_worker("fit"))
    all$`R torch by hand` <- if (has_torch) entry(r_worker("handwritten"))
  }
  for (variant in c("eager", "channels_last", "compile")) {
    all[[paste("PyTorch", variant)]] <- entry(python_worker(variant))
  }
  all
}

wanted <- commandArgs(trailingOnly = TRUE)
for (name in if (length(wanted) > 0) wanted else names(bench_shapes)) {
  for (mode in c("store", "infer")) {
    shape <- bench_shapes[[name]]
    # A short turn falls wholly within a burst of noise, so the small shape gets many.
    rounds <- if (name == "small") 15 else 3
    table <- compare(contenders(mode, name), shape, rounds, seconds = if (mode == "store") 1 else 0.5)
    table$`x PyTorch's best` <- min(table$ms[startsWith(table$contender, "PyTorch")]) / table$ms
    table$`% of peak` <- round(100 * direct_gflop(shape, mode) / (table$ms / 1000) / peak_gflops)
    show_table(paste0(name, " (", shape, "), ", if (mode == "store") "training" else "inference"), table)
  }
}
