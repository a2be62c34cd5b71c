# Shapes that users bring, against PyTorch eager, and how time scales with each size. The optional
# argument "avx2" holds both sides to that instruction set.
source(system.file("bench", "protocol.R", package = "torchmem"))

isa <- c(commandArgs(trailingOnly = TRUE), "auto")[[1]]
held_back <- if (isa == "avx2") c(ATEN_CPU_CAPABILITY = "avx2", ONEDNN_MAX_CPU_ISA = "AVX2")
workers <- list(
  start_worker(torchmem_worker(isa), held_back),
  start_worker(python_worker("eager"), held_back)
)

shapes <- c(
  "8 6 1 23 37 10 3",
  "8 6 3 23 37 96 3",
  "1 6 1 23 37 32 5",
  "4 6 2 23 37 10 7",
  "1 4 1 128 128 10 3",
  "1 4 3 128 128 96 3",
  "2 4 4 128 128 32,1 7",
  "1 4 1 128 128 1 5",
  "1 10 1 24 24 64,1 3",
  "1 10 8 16 16 96 7",
  "3 10 8 32 32 96 1",
  "2 6 4 32 32 24 9",
  "1 20 1 16 16 10 3",
  "16 10 64 4 4 96 3",
  "32 20 32 1 1 96 1",
  "16 1 64 16 16 96 5"
)
speedup <- function(shape, mode) {
  times <- interleave(workers, rep(list(paste(shape, mode)), 2), rounds = 3, seconds = 0.25)
  times[[2]] / times[[1]]
}
show_table(
  paste("Speed against PyTorch eager, instruction set", isa),
  data.frame(
    shape = shapes,
    training = vapply(shapes, speedup, 0, "store"),
    inference = vapply(shapes, speedup, 0, "infer")
  )
)

# Each size has a process of its own, so that no turn starts with a cold cache.
scaled <- c(
  base = "8 8 4 32 32 32 3",
  batch = "80 8 4 32 32 32 3",
  steps = "8 80 4 32 32 32 3",
  pixels = "8 8 4 80 128 32 3"
)
sized <- lapply(scaled, function(shape) start_worker(torchmem_worker(isa), held_back))
growth <- function(mode) {
  times <- interleave(sized, as.list(paste(scaled, mode)), rounds = 5, seconds = 0.5)
  times[-1] / times[[1]]
}
show_table(
  paste("Time at ten times the size, from", scaled[["base"]]),
  data.frame(
    size = names(scaled)[-1],
    training = growth("store"),
    inference = growth("infer")
  )
)
