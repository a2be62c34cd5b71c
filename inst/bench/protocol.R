# Drives contenders, each in a process of its own.
#
# A worker prints "ready" once its libraries are loaded. Then it reads requests, one a line:
#
#   BATCH STEPS CHANNELS GRID [gru:]HIDDEN,... KERNEL MODE SECONDS
#
# GRID is like 24x24, and KERNEL like 3, 3x5, or 3d2 for a dilation of 2. MODE is store, recompute or
# infer. The worker builds that model unless it has it already, runs steps for SECONDS, at least one,
# and prints their median time. A training step uses Adam and the mean squared error of the last
# layer's final h.

bench_file <- function(name) {
  system.file("bench", name, package = "torchmem", mustWork = TRUE)
}

bench_threads <- as.integer(Sys.getenv("OMP_NUM_THREADS", parallel::detectCores()))

# ISA=avx2 holds the contenders to that instruction set. ONNX Runtime has no such switch.
bench_isa <- Sys.getenv("ISA", "auto")
held_back <- if (bench_isa == "avx2") {
  c(ATEN_CPU_CAPABILITY = "avx2", ONEDNN_MAX_CPU_ISA = "AVX2", XLA_FLAGS = "--xla_cpu_max_isa=AVX2")
}

bench_shapes <- list(
  tutorial = "100 5 1 24x24 64,1 3",
  video = "4 10 16 16x16 128,128,128,128 5",
  long = "4 100 4 32x32 32,32 3",
  ocean = "4 12 1 30x140 16,16 3",
  radar = "1 6 2 100x120 48,24 3",
  narrow = "4 12 1 12x60 16,16,24 3",
  small = "4 12 1 16x16 16 3",
  decoder = "4 10 4 32x32 32,32 3",
  `tutorial-gru` = "100 5 1 24x24 gru:64,1 3",
  `long-gru` = "4 100 4 32x32 gru:32,32 3"
)

status_mib <- function(field, pid = "self") {
  status <- readLines(file.path("/proc", pid, "status"))
  as.numeric(gsub("[^0-9]", "", status[startsWith(status, field)])) / 1024
}

read_reply <- function(process) {
  repeat {
    process$poll_io(-1)
    line <- process$read_output_lines(1)
    if (length(line) == 1) {
      return(line)
    }
    if (!process$is_incomplete_output()) {
      stop("A contender has died: ", paste(process$get_cmdline(), collapse = " "))
    }
  }
}

start_worker <- function(command) {
  process <- processx::process$new(
    command[[1]],
    command[-1],
    stdin = "|",
    stdout = "|",
    stderr = "",
    env = c("current", OMP_NUM_THREADS = bench_threads, held_back)
  )
  read_reply(process)
  # Restarts the kernel's record of the peak resident size.
  writeLines("5", file.path("/proc", process$get_pid(), "clear_refs"))
  idle <- status_mib("VmRSS", process$get_pid())
  list(
    time = function(request, seconds) {
      process$write_input(paste(request, seconds, "\n"))
      time <- as.numeric(read_reply(process))
      Sys.sleep(0.25) # until its idle OpenMP threads stop spinning
      time
    },
    peak_mib = function() status_mib("VmHWM", process$get_pid()) - idle,
    stop = function() process$kill()
  )
}

r_worker <- function(...) {
  c(file.path(R.home("bin"), "Rscript"), bench_file("worker.R"), ...)
}

python_worker <- function(variant = NULL, script = "worker.py") {
  c(Sys.getenv("TORCHMEM_PYTHON", "python3"), "-B", bench_file(script), variant)
}

# torchmem through R where R torch works, and else from C++.
torchmem_worker <- function() {
  if (torchmem::torchmem_sitrep()$build == "full") {
    r_worker("fused", bench_isa)
  } else {
    c(Sys.getenv("TORCHMEM_BENCH"), "cpu", "auto", bench_isa)
  }
}

# The median over rounds of each worker's median, taking turns after a round of warming up.
interleave <- function(workers, requests, rounds, seconds) {
  run <- function(round) {
    unlist(Map(function(worker, request) worker$time(request, seconds), workers, requests))
  }
  run(0)
  apply(matrix(vapply(seq_len(rounds), run, numeric(length(workers))), length(workers)), 1, stats::median)
}

# A row for each contender, list(command, mode) and perhaps a `shape` of its own, each in a fresh process.
compare <- function(contenders, shape, rounds = 3, seconds = 1) {
  workers <- lapply(contenders, function(contender) start_worker(contender$command))
  on.exit(lapply(workers, function(worker) worker$stop()))
  requests <- lapply(contenders, function(contender) paste(c(contender$shape, shape)[[1]], contender$mode))
  data.frame(
    contender = names(contenders),
    ms = 1000 * interleave(workers, requests, rounds, seconds),
    peak_mib = round(vapply(workers, function(worker) worker$peak_mib(), 0)),
    row.names = NULL
  )
}

show_table <- function(title, table) {
  cat("\n", title, "\n", sep = "")
  print(table, digits = 3, row.names = FALSE)
}
