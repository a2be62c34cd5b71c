# Records the loops of inst/bench/loops.R into inst/bench/traces, on real R torch. Names on the command line pick
# loops. docs/internals/memory.md has the format.

# Runs in a process of its own, and gives the rows of two epochs.
record <- function(name, cache) {
  source("inst/bench/loops.R")
  libtorch <- torch::torch_install_path()
  Sys.setenv(
    PKG_CPPFLAGS = paste0("-isystem ", libtorch, c("/include", "/include/torch/csrc/api/include"), collapse = " "),
    PKG_LIBS = paste0("-L", libtorch, "/lib -ltorch_cpu -lc10"),
    USE_CXX17 = "yes"
  )
  torchmem <- loadNamespace("torchmem")
  recorder <- new.env()
  Rcpp::sourceCpp("tools/dev/trace_recorder.cpp", cacheDir = cache, env = recorder)
  recorder$start_recording()
  run <- function(intervals, at_start = function() NULL) {
    starts <- integer()
    torch::torch_manual_seed(1)
    get("loops")[[name]](function() {
      starts[[length(starts) + 1]] <<- recorder$collect_now()
      if (length(starts) == 1) at_start()
      recorder$collect_every(c(intervals, Inf)[[length(starts)]])
      length(starts) <= length(intervals)
    })
    starts
  }

  # A first run warms R up, and shows what an epoch requests and what collections cost.
  costs <- NULL
  warm_up <- run(Inf, function() {
    cpu_ms <- function(level) 1000 * system.time(torchmem$run_collection(level), gcFirst = FALSE)[["user.self"]]
    costs <<- vapply(0:2, function(level) stats::median(replicate(5, cpu_ms(level))), 0)
  })
  requested <- sum(recorder$recorded_rows()$bytes[warm_up[[1]]:warm_up[[2]]])
  interval <- max(4 * 2^20, requested * costs[[3]] / 20000)

  torchmem$wrap_backward(function(pass, ends_step) {
    recorder$collect_now()
    pass
  })
  torchmem$unchain_autograd_functions()
  before <- recorder$collect_now()
  starts <- run(c(interval, 4 * interval))
  list(rows = recorder$recorded_rows(), before = before, starts = starts, costs = costs)
}

# The first epoch, as a cycle. The second shows when the blocks that outlive it die.
as_trace <- function(recording) {
  rows <- recording$rows
  starts <- recording$starts
  rows$row <- seq_len(nrow(rows)) - 1
  rows$end <- pmax(rows$released, rows$dead)
  rows$lasts <- rows$lasts | rows$end > starts[[3]]
  within <- function(from, to) rows$row >= from & rows$row < to
  is_kept <- rows$event != "request" | rows$bytes >= 2^16
  set_up <- sum(rows$bytes[within(recording$before, starts[[1]]) & rows$lasts])
  first <- rows[within(starts[[1]], starts[[2]]) & is_kept, ]
  second <- rows$row[within(starts[[2]], starts[[3]]) & is_kept]

  # The second epoch lacks the requests that are made only once.
  recurring <- c(which(!first$lasts) - 1, nrow(first))
  rows_until <- function(ends) {
    later <- nrow(first) + recurring[pmin(findInterval(ends - 1, second) + 1, length(recurring))]
    offset <- ifelse(ends <= starts[[2]], findInterval(ends - 1, first$row), later) - seq_len(nrow(first)) + 1
    ifelse(first$lasts, -1, ifelse(ends == 0, 0, offset))
  }
  held_at <- function(row) sum(first$bytes[first$lasts | (first$row <= row & first$end > row)])
  levels <- set_up + vapply(first$row, held_at, 0)
  # Elsewhere a level counts handles that have died since the last collection.
  in_backward <- cumsum(first$event == "backward") > cumsum(first$event %in% c("step", "gradients"))
  list(
    summary = data.frame(
      set_up_kib = round(set_up / 1024),
      live_peak_kib = round(max(set_up, levels[first$exact | in_backward]) / 1024),
      minor_ms = round(recording$costs[[1]], 1),
      middle_ms = round(recording$costs[[2]], 1),
      full_ms = round(recording$costs[[3]], 1)
    ),
    rows = data.frame(
      event = first$event,
      ms = round(1000 * diff(c(rows$seconds[[starts[[1]] + 1]], first$seconds)), 1),
      kib = round(first$bytes / 1024),
      gradients = as.integer(first$gradients),
      nodes = as.integer(c(TRUE, diff(first$nodes) > 0)),
      released = rows_until(first$released),
      dead = rows_until(first$dead)
    )
  )
}

options(scipen = 99)
wanted <- commandArgs(trailingOnly = TRUE)
if (length(wanted) == 0) {
  source("inst/bench/loops.R")
  wanted <- names(loops)
}
for (name in wanted) {
  env <- c(callr::rcmd_safe_env(), OMP_NUM_THREADS = 1)
  trace <- as_trace(callr::r(record, list(name, tempdir()), env = env))
  lines <- lapply(trace, function(table) c(paste(names(table), collapse = " "), do.call(paste, table)))
  writeLines(unlist(lines), file.path("inst/bench/traces", paste0(name, ".txt")))
  cat(name, "has", nrow(trace$rows), "rows, and a live peak of", trace$summary$live_peak_kib %/% 1024, "MiB\n")
}
