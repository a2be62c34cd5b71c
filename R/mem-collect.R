# R's three levels of collection. The allocator calls these too, between two lines of someone else's C++.

collect_garbage <- function(full) {
  the$heap <- suspendInterrupts(gc(verbose = FALSE, full = full))
  announce_log_trouble()
  invisible()
}

# 0 is a minor collection, 1 a middle one and 2 a full one.
run_collection <- function(level) {
  if (level == 1) suspendInterrupts(collect_middle()) else collect_garbage(full = level == 2)
}

# R has no call for its middle generation. But when a minor collection cannot make room for a vector, R goes on to
# that generation at once, and stops there if a fifth of the heap is then to spare. So this promotes a quarter of
# the heap as ballast, drops it, and asks for a little more than is free. Neither vector's pages are ever touched.
# Should R not go along, the manager sees what has survived, and collects in full.
collect_middle <- function() {
  if (is.null(the$heap)) {
    collect_garbage(full = FALSE)
  }
  heap_bytes <- function(column) 8 * the$heap[["Vcells", column]]
  ballast <- new.env(parent = emptyenv())
  request <- function(bytes, holder) tryCatch(native_request_vector(bytes, holder), error = function(error) NULL)
  request(heap_bytes("gc trigger") / 4, ballast)
  collect_garbage(full = FALSE)
  ballast$vector <- NULL
  request(1.01 * heap_bytes("gc trigger") - heap_bytes("used"), NULL)
  invisible()
}

# The share of the time that collections may take.
collection_budget <- function(call = caller_env()) {
  check_number(
    getOption("torchmem.collection_budget", native_default_budget()),
    function(x) x >= 0 && x <= 1,
    "a number from 0 to 1",
    arg = "options(torchmem.collection_budget)",
    call = call
  )
}

# A tensor whose hook collects. Through it a backward thread reaches R's main thread.
collection_hook <- function(level) {
  force(level)
  tensor <- torch::torch_empty(0, requires_grad = TRUE)
  tensor$register_hook(function(gradient) run_collection(level))
  tensor
}
