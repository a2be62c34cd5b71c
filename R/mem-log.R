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
  for (device in known_devices()) {
    peak <- device$engine$close_epoch(device$name)
    now <- epoch_mark(device)
    since <- the$log$marks[[device$name]] %||% zero_mark(now)
    the$log$epochs[[device$name]][[as.character(epoch)]] <- c(epoch_row(epoch, peak, since, now), values)
    the$log$marks[[device$name]] <- now
  }
  invisible(epoch)
}

#' @rdname mem_epoch
#' @export
mem_step <- function(...) {
  tags <- check_tags(list(...), step_columns)
  steps <- vapply(the$engines, function(engine) engine$mark_step(), 0)
  if (length(tags) > 0) {
    for (engine in the$engines) {
      store_tags(engine, steps[[engine$name]], tags)
    }
  }
  invisible(steps[[1]])
}

reset_log <- function() {
  for (engine in the$engines) {
    engine$clear_log()
  }
  # While the package loads, asking for the devices would start CUDA's driver.
  devices <- if (!is.null(the$log)) known_devices()
  the$log <- rlang::env(
    id = paste(Sys.getpid(), format(Sys.time(), "%s.%OS6")),
    started = seconds_now(),
    epoch = 0,
    epochs = list(),
    marks = stats::setNames(lapply(devices, epoch_mark), vapply(devices, `[[`, "", "name")),
    tags = lapply(the$engines, function(engine) new.env(parent = emptyenv()))
  )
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
  c(device$engine$stats(device$name), resident = resident_bytes(), seconds = seconds_now())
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

epoch_row <- function(epoch, peak, since, now) {
  now[cumulative_counters] <- now[cumulative_counters] - since[cumulative_counters]
  now[c("epoch", "peak", "cached")] <- c(epoch, peak, now[["reserved"]] - now[["allocated"]])
  as.list(now[epoch_columns])
}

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
store_tags <- function(engine, step, tags) {
  store <- the$log$tags[[engine$name]]
  key <- sprintf("%.0f", step)
  store[[key]] <- tags
  if (step %% 8192 == 0) {
    logged <- unlist(lapply(engine$devices(), function(device) engine$steps(device)$step))
    rm(list = setdiff(names(store), sprintf("%.0f", logged)), envir = store)
  }
}
