# Training and inference on the standard shapes, or on those named on the command line.
source(system.file("bench", "protocol.R", package = "torchmem"))

has_torch <- torchmem::torchmem_sitrep()$build == "full"
peak_gflops <- as.numeric(system2(Sys.getenv("TORCHMEM_PEAK"), c(bench_threads, bench_isa), stdout = TRUE))
cat(sprintf("%d threads, instruction set %s, %.0f GFLOP/s multiply-add peak\n", bench_threads, bench_isa, peak_gflops))
if (!has_torch) {
  cat("R torch's runtime is missing: torchmem is timed from C++, and the other R contenders are left out.\n")
}

# In the products that torchmem's own algorithms run, which are fewer than direct convolution's.
own_gflop <- function(shape, mode) {
  reply <- system2(Sys.getenv("TORCHMEM_BENCH"), c("cpu", "auto", bench_isa), input = paste(shape, mode), stdout = TRUE)
  as.numeric(reply[[2]]) / 1e9
}

contenders <- function(mode, name) {
  entry <- function(command, own_mode = mode) list(command = command, mode = own_mode)
  trains <- mode == "store"
  on_tutorial <- trains && name == "tutorial"
  is_gru <- endsWith(name, "-gru")
  Filter(Negate(is.null), list(
    torchmem = entry(if (name == "decoder") r_worker("cells", bench_isa) else torchmem_worker()),
    `torchmem's ConvLSTM` = if (is_gru) c(entry(torchmem_worker()), shape = bench_shapes[[sub("-gru", "", name)]]),
    `torchmem, recompute` = if (trains && name != "decoder") entry(torchmem_worker(), "recompute"),
    `torchmem, autocast` = if (has_torch && name %in% c("tutorial", "long")) entry(r_worker("autocast", bench_isa)),
    `torchmem, optim_ignite_adam()` = if (trains && has_torch && name %in% c("video", "small")) {
      entry(r_worker("ignite", bench_isa))
    },
    `convlstm_fit()` = if (on_tutorial) entry(r_worker("fit", bench_isa)),
    `R torch by hand` = if (on_tutorial && has_torch) entry(r_worker("handwritten")),
    `PyTorch eager` = entry(python_worker("eager")),
    `PyTorch channels-last` = entry(python_worker("channels_last")),
    `PyTorch compiled` = entry(python_worker("compile")),
    `ONNX Runtime` = if (!trains && !is_gru) entry(python_worker(script = "worker_onnx.py")),
    JAX = if (!is_gru) entry(python_worker(script = "worker_jax.py"))
  ))
}

wanted <- commandArgs(trailingOnly = TRUE)
for (name in if (length(wanted) > 0) wanted else setdiff(names(bench_shapes), if (!has_torch) "decoder")) {
  for (mode in c("store", "infer")) {
    shape <- bench_shapes[[name]]
    # A short turn falls wholly within a burst of noise, so the small shape gets many.
    turns <- if (name == "small") c(rounds = 11, seconds = 0.2) else c(rounds = 3, seconds = 0.7)
    table <- compare(contenders(mode, name), shape, turns[["rounds"]], turns[["seconds"]])
    table$`x best rival` <- min(table$ms[grepl("^(PyTorch|ONNX)", table$contender)]) / table$ms
    show_table(paste0(name, " (", shape, "), ", if (mode == "store") "training" else "inference"), table)
    share <- own_gflop(shape, mode) / (table$ms[[1]] / 1000) / peak_gflops
    cat(sprintf("torchmem's own multiply-adds reach %.0f%% of the peak.\n", 100 * share))
  }
}
