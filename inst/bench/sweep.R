# Shapes that users bring, against PyTorch eager, and how time scales with each size.
source(system.file("bench", "protocol.R", package = "torchmem"))

workers <- list(start_worker(torchmem_worker()), start_worker(python_worker("eager")))

shapes <- c(
  "8 6 1 23x37 10 3",
  "8 6 3 23x37 96 3",
  "1 6 1 23x37 32 5",
  "4 6 2 23x37 10 7",
  "1 4 1 128x128 10 3",
  "1 4 3 128x128 96 3",
  "2 4 4 128x128 32,1 7",
  "1 4 1 128x128 1 5",
  "1 10 1 24x24 64,1 3",
  "1 10 8 16x16 96 7",
  "3 10 8 32x32 96 1",
  "2 6 4 32x32 24 9",
  "1 20 1 16x16 10 3",
  "16 10 64 4x4 96 3",
  "32 20 32 1x1 96 1",
  "16 1 64 16x16 96 5",
  "8 10 4 256 32 3",
  "8 10 4 256 64 5",
  "1 4 2 12x16x16 16 3",
  "2 4 4 8x12x12 48 3",
  "4 6 2 32x32 32 3x5",
  "4 6 2 32x32 64 1x5",
  "4 6 2 32x32 32 2",
  "4 6 2 32x32 48 4",
  "4 6 2 32x32 32 3d2",
  "2 6 2 30x45 64 3d4"
)
speedup <- function(shape, mode) {
  times <- interleave(workers, rep(list(paste(shape, mode)), 2), rounds = 3, seconds = 0.25)
  times[[2]] / times[[1]]
}
show_table(
  paste("Speed against PyTorch eager, instruction set", bench_isa),
  data.frame(
    shape = shapes,
    training = vapply(shapes, speedup, 0, "store"),
    inference = vapply(shapes, speedup, 0, "infer")
  )
)

# Each size has a process of its own, so that no turn starts with a cold cache.
scaled <- c(
  base = "8 8 4 32x32 32 3",
  batch = "80 8 4 32x32 32 3",
  steps = "8 80 4 32x32 32 3",
  pixels = "8 8 4 80x128 32 3"
)
sized <- lapply(scaled, function(shape) start_worker(torchmem_worker()))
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
