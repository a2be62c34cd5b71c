# The file of `convlstm_fit(checkpoint = )`. It is an RDS file of a list with
#
#   format    checkpoint_format
#   settings  the arguments that decide the result
#   data      checksums of the data
#   seed      R's random state when the first call began
#   runs      for the "fit" and the "second fit": the run's `fields`, the trainer's `state`, the `kept` state,
#             and the `seed`
#
# All else is worked out again from the data, in the same way.

checkpoint_format <- "torchmem checkpoint 1"
seconds_between_saves <- 60

run_fields <- c("done", "kept_epoch", "best", "history", "memory", "epoch")

view_checksum <- function(view) {
  fold_frames(view, seq_len(view$sizes[["sample"]]) - 1, result = "", function(checksum, frames) {
    rlang::hash(list(checksum, replace(frames, is.na(frames), NA)))
  })
}

data_checksums <- function(task, static, resume, call) {
  views <- c(list(x = task$x$view, y = task$y$view, weights = task$weights), task$future)
  c(
    lapply(Filter(Negate(is.null), views), view_checksum),
    times = rlang::hash(as.double(task$x$times)),
    static = rlang::hash(read_static(static, task$x, call)),
    resume = rlang::hash(unlist(resume[c("weights", "optimizer")], use.names = FALSE))
  )
}

r_seed <- function() {
  if (is.null(globalenv()$.Random.seed)) {
    stats::runif(1)
  }
  globalenv()$.Random.seed
}

set_r_seed <- function(seed) {
  rlang::env_poke(globalenv(), ".Random.seed", seed)
}

# An environment with the file's `path` and `content`, or NULL without a path. It sets R's random state to the first
# call's.
open_checkpoint <- function(path, given, task, resume, call) {
  if (is.null(path)) {
    return(NULL)
  }
  check_path(path, "checkpoint", call)
  unsaved <- c("static", "future", "weights", "checkpoint", "device", "threads", "progress", "memory")
  own <- list(
    format = checkpoint_format,
    settings = given[setdiff(names(given), unsaved)],
    data = data_checksums(task, given$static, resume, call),
    seed = r_seed(),
    runs = list()
  )
  checkpoint <- rlang::env(
    path = path,
    content = if (file.exists(path)) read_checkpoint(path, own, call) else own,
    call = call
  )
  write_checkpoint(checkpoint)
  set_r_seed(checkpoint$content$seed)
  checkpoint
}

read_checkpoint <- function(path, own, call) {
  saved <- tryCatch(readRDS(path), error = function(error) NULL, warning = function(warning) NULL)
  kept <- c(i = "It has been left as it is. Remove it, or give another {.arg checkpoint}.")
  if (!is_record(saved, names(own)) || !identical(saved$format, checkpoint_format)) {
    abort_input(c("{.file {path}} is not a checkpoint that this torchmem can read.", kept), call = call)
  }
  differing <- function(part) {
    names <- union(names(own[[part]]), names(saved[[part]]))
    Filter(function(name) !isTRUE(all.equal(own[[part]][[name]], saved[[part]][[name]], tolerance = 0)), names)
  }
  other <- c(differing("settings"), differing("data"))
  if (length(other) > 0) {
    abort_input(c("{.file {path}} is the checkpoint of a fit with other {.arg {other}}.", kept), call = call)
  }
  saved
}

# A rename replaces the file in one step, so it is whole whenever the process dies.
write_checkpoint <- function(checkpoint) {
  part <- paste0(checkpoint$path, ".part")
  withr::defer(unlink(part))
  fail <- function(condition) {
    abort_torchmem(
      "file",
      "The checkpoint {.file {checkpoint$path}} could not be written.",
      parent = condition,
      call = checkpoint$call,
      .envir = environment()
    )
  }
  tryCatch(
    {
      saveRDS(checkpoint$content, part, compress = FALSE)
      file.rename(part, checkpoint$path)
    },
    error = fail,
    warning = fail
  )
  checkpoint$saved_at <- Sys.time()
}

run_name <- function(settings) {
  if (isTRUE(settings$is_second)) "second fit" else "fit"
}

is_save_due <- function(settings) {
  !is.null(settings$checkpoint) &&
    difftime(Sys.time(), settings$checkpoint$saved_at, units = "secs") >= seconds_between_saves
}

save_run <- function(settings, run) {
  checkpoint <- settings$checkpoint
  if (!is.null(checkpoint)) {
    checkpoint$content$runs[[run_name(settings)]] <- list(
      fields = mget(run_fields, run, ifnotfound = list(NULL)),
      state = trainer_state(run),
      kept = kept_state(run),
      seed = r_seed()
    )
    write_checkpoint(checkpoint)
  }
}

# Puts a run, and R's random state, where they were when it was saved. Returns the trainer's state, or NULL.
restore_run <- function(settings, run) {
  saved <- settings$checkpoint$content$runs[[run_name(settings)]]
  if (!is.null(saved)) {
    list2env(saved$fields, run)
    run$initial <- saved$kept
    set_r_seed(saved$seed)
    cli::cli_inform(
      c(i = "The {run_name(settings)} goes on from its checkpoint, after {run$done} epoch{?s}."),
      class = "torchmem_message_checkpoint"
    )
  }
  saved$state
}
