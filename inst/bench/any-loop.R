# Every loop of loops.R on R torch: without torchmem, managed, and managed in the portable build. Each run has a
# process of its own. Names on the command line pick loops.
source(system.file("bench", "protocol.R", package = "torchmem"))

least_seconds <- as.numeric(Sys.getenv("SECONDS_PER_RUN", 20))
variants <- strsplit(Sys.getenv("VARIANTS", "plain managed portable"), " ")[[1]]

# Runs so many epochs, or with NA as many as fill `seconds`. Memory is in MiB, and resident memory is what the
# process has gained since it had loaded its packages.
run_loop <- function(name, variant, epochs, seconds, status_mib) {
  source(system.file("bench", "loops.R", package = "torchmem"))
  is_managed <- variant != "plain"
  lapply(c(if (is_managed) "torchmem", if (name == "luz") "luz"), loadNamespace)
  idle <- status_mib("VmRSS")
  times <- numeric()
  torch::torch_manual_seed(1)
  get("loops")[[name]](function() {
    times[[length(times) + 1]] <<- as.numeric(Sys.time())
    done <- length(times) - 1
    if (is_managed) {
      if (done == 0) torchmem::mem_manage() else torchmem::mem_epoch()
    }
    if (is.na(epochs)) done < 4 || diff(range(times)) < seconds else done < epochs
  })
  elapsed <- diff(range(times))
  report <- if (is_managed) torchmem::mem_report(device = "cpu")
  list(
    epochs = length(times) - 1,
    seconds = elapsed,
    second_half = diff(range(times[-seq_len(length(times) %/% 2)])),
    resident = status_mib("VmHWM") - idle,
    peak = max(0, as.numeric(report$peak)) / 2^20,
    collecting = sum(report$collection_time) / elapsed
  )
}

measure <- function(name) {
  runs <- list()
  for (variant in variants) {
    env <- c(callr::rcmd_safe_env(), if (variant == "portable") c(TORCHMEM_BUILD = "portable"))
    epochs <- if (length(runs) > 0) runs[[1]]$epochs else NA
    runs[[variant]] <- callr::r(run_loop, list(name, variant, epochs, least_seconds, status_mib), env = env)
  }
  live <- utils::read.table(bench_file(paste0("traces/", name, ".txt")), header = TRUE, nrows = 1)$live_peak_kib / 1024
  figure <- function(value, digits = 0) if (length(value) == 1) round(value, digits) else NA
  data.frame(
    loop = name,
    live = round(live),
    plain_resident = figure(runs$plain$resident),
    peak = figure(runs$managed$peak),
    target = round(1.25 * live + 64),
    resident = figure(runs$managed$resident),
    time = figure(runs$managed$seconds / runs$plain$seconds, 2),
    late_time = figure(runs$managed$second_half / runs$plain$second_half, 2),
    collecting = figure(runs$managed$collecting, 2),
    portable_resident = figure(runs$portable$resident),
    portable_target = round(1.6 * live + 128),
    portable_time = figure(runs$portable$seconds / runs$plain$seconds, 2),
    portable_late_time = figure(runs$portable$second_half / runs$plain$second_half, 2)
  )
}

wanted <- commandArgs(trailingOnly = TRUE)
if (length(wanted) == 0) {
  wanted <- sub("[.]txt$", "", list.files(bench_file("traces")))
}
options(width = 200)
figures <- do.call(rbind, lapply(wanted, measure))
show_table("Memory in MiB, and time over that without torchmem: whole, and in the second half", figures)
