read_trace <- function(loop) {
  path <- system.file("bench", "traces", paste0(loop, ".txt"), package = "torchmem")
  list(
    summary = utils::read.table(path, header = TRUE, nrows = 1),
    rows = utils::read.table(path, header = TRUE, skip = 2)
  )
}

# Replays a recorded loop against the real allocator and R's real collector, and gives the peak of each epoch and
# the live peak. A block is freed once C++ has let go of it and R has finalized its handle.
replay_trace <- function(loop, epochs) {
  trace <- read_trace(loop)
  rows <- trace$rows[rep(seq_len(nrow(trace$rows)), epochs), ]
  index <- seq_len(nrow(rows))
  rows$kib[rows$released < 0 & index > nrow(trace$rows)] <- 0
  by_row <- function(offsets) split(index, factor(ifelse(offsets > 0 & rows$kib > 0, index + offsets, NA), index))
  released_at <- by_row(rows$released)
  dead_at <- by_row(rows$dead)
  holders <- ifelse(rows$released < 0, 1, (rows$released > 0) + (rows$dead > 0))
  blocks <- handles <- vector("list", nrow(rows))
  let_go <- function(i) {
    holders[[i]] <<- holders[[i]] - 1
    if (holders[[i]] == 0) native_free(blocks[[i]])
  }
  finalize <- function(handle) let_go(handle$row)

  before <- live_bytes()
  local_mem_manage()
  set_up <- native_allocate(1024 * trace$summary$set_up_kib)
  for (i in index) {
    handles[dead_at[[i]]] <- list(NULL)
    lapply(released_at[[i]], let_go)
    if (rows$event[[i]] == "backward") {
      native_begin_pass()
    } else if (rows$event[[i]] != "request") {
      native_end_pass(rows$event[[i]] == "step")
    } else if (rows$kib[[i]] > 0) {
      blocks[[i]] <- native_allocate(1024 * rows$kib[[i]])
      if (rows$dead[[i]] > 0) {
        handles[[i]] <- list2env(list(row = i), parent = emptyenv())
        reg.finalizer(handles[[i]], finalize)
      }
    }
    if (i %% nrow(trace$rows) == 0) mem_epoch()
  }
  native_free(set_up)
  ends <- ifelse(rows$released < 0, Inf, index + pmax(rows$released, rows$dead))
  live_kib <- vapply(index, function(i) sum(rows$kib[index <= i & ends > i]), 0)
  list(
    peaks = as.double(mem_report(device = "cpu")$peak) - before,
    live = 1024 * (trace$summary$set_up_kib + max(live_kib))
  )
}
