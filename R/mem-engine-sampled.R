# Memory as R alone can see it: torch's own counters on CUDA, and the resident size of the process
# on the CPU. It looks, and collects, only when the loop calls it.

# The share of the time that each kind of collection may take.
sampled_budget <- c(minor = 0.1, full = 0.05)
sampled_log_size <- 4096

seconds_now <- function() {
  proc.time()[["elapsed"]]
}

cuda_devices <- function() {
  if (the$build$has_torch && torch::cuda_is_available()) {
    paste0("cuda:", seq_len(torch::cuda_device_count()) - 1)
  }
}

sample_levels <- function(device) {
  if (device == "cpu") {
    resident <- resident_bytes()
    return(c(allocated = resident, reserved = resident, split = NA, retries = NA, failures = NA))
  }
  # torch's counters throw until CUDA has started, when nothing is allocated yet.
  counters <- tryCatch(
    torch::cuda_memory_stats(as.integer(sub("cuda:", "", device))),
    error = function(error) NULL
  )
  c(
    allocated = counters$allocated_bytes$all$current %||% 0,
    reserved = counters$reserved_bytes$all$current %||% 0,
    split = counters$inactive_split_bytes$all$current %||% 0,
    retries = counters$num_alloc_retries %||% 0,
    failures = counters$num_ooms %||% 0
  )
}

# Halves the older half of a full log, keeping the step with the higher peak of each pair.
thin_steps <- function(rows) {
  older <- seq(1, length(rows) / 2, by = 2)
  merged <- Map(
    function(a, b) {
      sums <- c("steps", "garbage_freed", "collections", "seconds")
      replace(if (b[["peak"]] > a[["peak"]]) b else a, sums, a[sums] + b[sums])
    },
    rows[older],
    rows[older + 1]
  )
  c(merged, rows[-seq_len(2 * length(older))])
}

new_sampled_books <- function() {
  list(peaks = c(all = 0, epoch = 0, step = 0), freed = 0, freed_in_step = 0, released = 0, rows = list())
}

sampled_look <- function(state, device) {
  levels <- sample_levels(device)
  books <- state$books[[device]] %||% new_sampled_books()
  books$peaks <- pmax(books$peaks, levels[["allocated"]])
  state$books[[device]] <- books
  levels
}

sampled_take_peak <- function(state, device, which) {
  now <- sampled_look(state, device)[["allocated"]]
  peak <- state$books[[device]]$peaks[[which]]
  state$books[[device]]$peaks[[which]] <- now
  peak
}

sampled_collect <- function(state, full) {
  before <- lapply(stats::setNames(nm = state$devices()), sampled_look, state = state)
  started <- seconds_now()
  collect_garbage(full)
  spent <- seconds_now() - started
  kind <- if (full) "full" else "minor"
  state$due[[kind]] <- started + spent / sampled_budget[[kind]]
  state$collections <- state$collections + 1
  state$collection_time <- state$collection_time + spent
  for (device in names(before)) {
    freed <- max(before[[device]][["allocated"]] - sample_levels(device)[["allocated"]], 0)
    state$books[[device]]$freed <- state$books[[device]]$freed + freed
    state$books[[device]]$freed_in_step <- state$books[[device]]$freed_in_step + freed
  }
}

# Returns whether it ran a full collection.
sampled_visit <- function(state) {
  devices <- state$devices()
  lapply(devices, sampled_look, state = state)
  due <- state$managing & length(devices) > 0 & seconds_now() >= state$due
  if (any(due)) {
    sampled_collect(state, full = due[["full"]])
  }
  due[["full"]]
}

sampled_mark_step <- function(state) {
  before <- lapply(stats::setNames(nm = state$devices()), sampled_look, state = state)
  exact <- sampled_visit(state)
  state$steps <- state$steps + 1
  for (device in names(before)) {
    peak <- sampled_take_peak(state, device, "step")
    after <- sample_levels(device)
    books <- state$books[[device]]
    if (length(books$rows) >= sampled_log_size) {
      books$rows <- thin_steps(books$rows)
    }
    books$rows[[length(books$rows) + 1]] <- c(
      step = state$steps,
      steps = 1,
      peak = peak,
      allocated = before[[device]][["allocated"]],
      kept = after[["allocated"]],
      cached = after[["reserved"]] - after[["allocated"]],
      split = after[["split"]],
      limit = Inf,
      garbage_freed = books$freed_in_step,
      refused = 0,
      backward = 0,
      collections = state$collections - state$step_start[["collections"]],
      exact = exact,
      seconds = seconds_now() - state$step_start[["seconds"]]
    )
    books$freed_in_step <- 0
    state$books[[device]] <- books
  }
  state$step_start <- c(seconds = seconds_now(), collections = state$collections)
  state$steps
}

sampled_stats <- function(state, device) {
  levels <- sampled_look(state, device)
  books <- state$books[[device]]
  system <- if (device == "cpu") ps::ps_system_memory()
  c(
    levels,
    peak = books$peaks[["all"]],
    limit = Inf,
    free = system$avail %||% NA,
    total = system$total %||% NA,
    garbage_freed = books$freed,
    cache_released = books$released,
    steps = state$steps,
    collections = state$collections,
    collection_time = state$collection_time
  )
}

sampled_release <- function(state, device) {
  before <- sampled_look(state, device)[["reserved"]]
  if (device != "cpu") {
    torch::cuda_empty_cache()
    released <- before - sample_levels(device)[["reserved"]]
    state$books[[device]]$released <- state$books[[device]]$released + released
  }
}

sampled_clear_log <- function(state) {
  state$steps <- 0
  state$step_start <- c(seconds = seconds_now(), collections = state$collections)
  for (device in names(state$books)) {
    state$books[[device]]$rows <- list()
    state$books[[device]]$peaks[c("epoch", "step")] <- 0
  }
}

sampled_engine <- function(with_cpu) {
  state <- rlang::env(
    books = list(),
    managing = FALSE,
    due = c(minor = 0, full = 0),
    collections = 0,
    collection_time = 0
  )
  # Lazily, as counting the GPUs starts their driver.
  delayedAssign("names", c(if (with_cpu) "cpu", cuda_devices()), assign.env = state)
  state$devices <- function() state$names
  sampled_clear_log(state)
  list(
    name = "sampled",
    devices = state$devices,
    find = function(name) {
      if (name %in% c("", "cuda") && "cuda:0" %in% state$names) {
        name <- paste0("cuda:", torch::cuda_current_device())
      }
      name <- sub("^$", "cpu", name)
      if (name %in% state$names) name
    },
    stats = function(device) sampled_stats(state, device),
    reset_peak = function(device) sampled_take_peak(state, device, "all"),
    release = function(device) sampled_release(state, device),
    collect = function(full) sampled_collect(state, full),
    visit = function() sampled_visit(state),
    mark_step = function() sampled_mark_step(state),
    close_epoch = function(device) {
      sampled_visit(state)
      sampled_take_peak(state, device, "epoch")
    },
    steps = function(device) rows_to_columns(state$books[[device]]$rows),
    clear_log = function() sampled_clear_log(state),
    manage = function() state$managing <- TRUE,
    unmanage = function() state$managing <- FALSE
  )
}
