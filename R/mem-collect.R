# R's three levels of collection. The allocator calls these too, between two lines of someone else's C++.

collect_garbage <- function(full) {
  the$heap <- suspendInterrupts(gc(verbose = FALSE, full = full))
  announce_log_trouble()
  invisible()
}

# 0 is a minor collection, 1 a middle one and 2 a full one.
run_collection <- function(level) {
  if (level == 1) {
    suspendInterrupts(ask_for_older_generation())
  }
  collect_garbage(full = level == 2)
}

# R has no call for its middle generation, but it takes that in with its next collection whenever one
# has left under a fifth of the vector heap free. So this has R collect for a request that would leave a
# tenth. Should R not go along, the manager sees what has survived, and collects in full.
ask_for_older_generation <- function() {
  if (is.null(the$heap)) {
    collect_garbage(full = FALSE)
  }
  cells <- the$heap["Vcells", c("used", "gc trigger")]
  bytes <- 8 * (0.9 * cells[["gc trigger"]] - cells[["used"]])
  has_collected <- watch_collections()
  # The first request may still fit. It is garbage when the second comes.
  for (request in 1:2) {
    if (bytes > 0 && !has_collected()) {
      tryCatch(native_request_vector(bytes), error = function(error) NULL)
    }
  }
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
