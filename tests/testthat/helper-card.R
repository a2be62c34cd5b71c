# The simulated card of tests/card, which `make test-cuda` puts in place of a GPU.
on_card <- nzchar(Sys.getenv("TORCHMEM_CARD"))

skip_without_card <- function() {
  testthat::skip_if_not(on_card, "it needs the simulated card of `make test-cuda`")
}

skip_without_card_allocator <- function() {
  skip_without_card()
  testthat::skip_if_not(the$build$cuda_allocator, "this build has no CUDA allocator of its own")
}

# R torch's runtime for the CPU can run on the card, but it has no CUDA callback and no counters.
skip_without_torch_counters <- function() {
  skip_without_card()
  skip_without_torch()
  counts <- !inherits(try(torch::cuda_memory_stats(), silent = TRUE), "try-error")
  testthat::skip_if_not(counts, "this runtime of R torch was built without CUDA")
}

card_routine <- function(name) getNativeSymbolInfo(name, dyn.load(Sys.getenv("TORCHMEM_CARD")))

card_counts <- function() {
  counts <- .C(card_routine("card_counts"), double(6))[[1]]
  stats::setNames(counts, c("launches", "synchronisations", "mallocs", "frees", "context_0", "context_1"))
}
