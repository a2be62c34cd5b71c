#' Mark the epochs and steps of a loop
#'
#' `mem_epoch()` closes an epoch, and gives it a row in [mem_report()].
#' `mem_step()` is optional. After a `backward()` it tags the step that has just
#' ended; in a loop without one, or after an error, it closes the step.
#'
#' @param ... Named values, which become columns of the report. Each is a single
#'   number, string or logical value, or a tensor of one element, of which only
#'   the value is kept.
#' @returns The number of the epoch or the step, invisibly.
#' @export
#' @examples
#' mem_manage()
#' for (epoch in 1:2) {
#'   for (length in c(10, 20)) {
#'     mem_step(length = length)
#'   }
#'   mem_epoch(loss = 1 / epoch)
#' }
#' mem_unmanage()
#' mem_report()
#' mem_report(by = "step")
mem_epoch <- function(...) {
  values <- check_tags(list(...), epoch_columns)
  epoch <- the$log$epoch <- the$log$epoch + 1
  rows <- lapply(known_devices(), function(device) {
    peak <- native_close_epoch(device$name)
    now <- epoch_mark(device)
    since <- the$log$marks[[device$name]] %||% zero_mark(now)
    the$log$marks[[device$name]] <- now
    c(epoch_row(epoch, peak, since, now), epoch_phase_row(native_take_phase_peaks(device$name)))
  })
  closed <- list(
    rows = rows,
    values = values,
    managed = the$managing,
    last_step = the$log$marks$cpu[["steps"]]
  )
  assign(log_key(epoch), closed, the$log$epochs)
  write_epoch(epoch)
  invisible(epoch)
}

#' @rdname mem_epoch
#' @export
mem_step <- function(...) {
  tags <- check_tags(list(...), setdiff(step_columns, "spilled"))
  step <- native_mark_step()
  if (length(tags) > 0) {
    store_tags(step, tags)
  }
  write_step_tags(step)
  invisible(step)
}

# Until `frame` exits, all backward passes make one step. Call the result once that has succeeded.
local_one_step <- function(frame = caller_env()) {
  completed <- FALSE
  native_begin_pieces()
  withr::defer(native_end_pieces(completed), envir = frame)
  function() completed <<- TRUE
}

# `devices` is empty while the package loads, as asking for them would start CUDA's driver.
reset_log <- function(devices = known_devices()) {
  native_clear_log()
  # Epochs and tags are kept in environments, where adding one takes constant time.
  the$log <- rlang::env(
    id = paste(Sys.getpid(), format(Sys.time(), "%s.%OS6")),
    started = seconds_now(),
    epoch = 0,
    marks = lapply(devices, epoch_mark),
    epochs = new.env(parent = emptyenv()),
    tags = new.env(parent = emptyenv())
  )
}

log_key <- function(number) {
  sprintf("%.0f", number)
}

seconds_now <- function() {
  proc.time()[["elapsed"]]
}

cumulative_counters <- c(
  "steps",
  "garbage_freed",
  "cache_released",
  "collections",
  "collection_time",
  "seconds"
)

epoch_mark <- function(device) {
  c(native_stats(device$name), seconds = seconds_now())
}

zero_mark <- function(mark) {
  replace(mark * 0, "seconds", the$log$started)
}

epoch_columns <- c(
  "epoch",
  "steps",
  "allocated",
  "peak",
  "cached",
  "resident",
  "limit",
  "garbage_freed",
  "cache_released",
  "collections",
  "collection_time",
  "seconds"
)

epoch_phase_columns <- c("train_peak", "eval_peak")

epoch_phase_row <- function(peaks) {
  list(
    train_peak = pmax(peaks[["forward"]], peaks[["backward"]], peaks[["update"]], na.rm = TRUE),
    eval_peak = peaks[["evaluation"]]
  )
}

epoch_row <- function(epoch, peak, since, now) {
  now[cumulative_counters] <- now[cumulative_counters] - since[cumulative_counters]
  now[c("epoch", "peak", "cached")] <- c(epoch, peak, now[["reserved"]] - now[["allocated"]])
  as.list(now[epoch_columns])
}

# Only the columns of the first release are `reserved`. A tag takes the place of any later one of its name.
check_tags <- function(values, reserved, call = caller_env()) {
  labels <- rlang::names2(values)
  if (any(labels == "") || anyDuplicated(labels)) {
    abort_input("Each value needs a name of its own, as in {.code loss = loss}.", call = call)
  }
  if (any(labels %in% reserved)) {
    abort_input(
      "The report has its own column {.val {intersect(labels, reserved)}}: use another name.",
      call = call
    )
  }
  Map(
    function(value, label) {
      if (is_tensor(value) && value$numel() == 1) {
        value <- value$item()
      }
      if (!is.atomic(value) || length(value) != 1) {
        abort_input(
          "{.arg {label}} must be a single value, not {describe(value)} of length {length(value)}.",
          call = call
        )
      }
      if (is.numeric(value)) {
        as.double(value)
      } else if (is.logical(value)) {
        as.vector(value)
      } else {
        as.character(value)
      }
    },
    values,
    labels
  )
}

# The step log merges old steps, and their tags go with them.
store_tags <- function(step, tags) {
  store <- the$log$tags
  store[[log_key(step)]] <- tags
  if (step %% 8192 == 0) {
    logged <- unlist(lapply(native_devices(), function(device) native_steps(device, open_one = FALSE)$step))
    rm(list = setdiff(names(store), log_key(logged)), envir = store)
  }
}
