#' The memory of a loop, by epoch or by step
#'
#' The log starts when torchmem is loaded, and again at each [mem_manage()].
#' Steps are found from `backward()`, which the portable build hears of only while
#' it manages. Epochs need [mem_epoch()]. `plot()` draws
#' live tensors, garbage, the cache, the peak and the limit over time.
#'
#' @param x `NULL` for the running log, the path of a file that
#'   `mem_manage(log = )` wrote, a fit from [convlstm_fit()], or one from luz that
#'   had [luz_callback_memory()].
#' @param by Whether a row is an `"epoch"` or a `"step"`.
#' @param ... Must be empty.
#' @param device `"cpu"`, `"cuda"`, `"cuda:1"`, `"mps"` or a torch device. `NULL` means
#'   the current CUDA device where there is one, and else the CPU. For a file it
#'   means the device that was managed, or the CPU if main memory ran out.
#' @param reset Whether to start a new log afterwards.
#' @returns A data frame, with sizes as [bytes][torchmem_bytes], and your own
#'   columns last. [mem_stats()] defines the words.
#'
#'   By epoch: `allocated`, `cached`, `resident` and `limit` at its end; its
#'   `peak`; and its `steps`, `garbage_freed`, `cache_released`, `collections`,
#'   `collection_time` and `seconds`.
#'
#'   By step: its `epoch`; its exact `peak`; `allocated` as it ended, and `live`,
#'   what a collection then left, if one ran; `cached`, `limit`, `garbage_freed`,
#'   `collections` and `seconds`; `refused`, the size of a request that failed; and
#'   `spilled`, what was moved off the device to make room.
#'   The log holds 8192 rows. After that, old rows are merged: such a row covers
#'   several `steps`, and shows the one with the highest peak.
#'
#'   A file may be read while it is written, or after it was cut short. Its last
#'   row may then be a step that never ended, as it was last seen. A file keeps
#'   the latest 1 MiB of epochs and of tags, and 200 characters of a tag's text.
#' @seealso [mem_diagnose()], which reads a report for you.
#' @export
#' @examplesIf torchmem_sitrep()$native
#' fit <- convlstm_fit(moving_beams(8), hidden_dims = c(4, 1), epochs = 3)
#' mem_report(fit)
#' plot(mem_report(fit))
mem_report <- function(x = NULL, by = c("epoch", "step"), ..., device = NULL, reset = FALSE) {
  check_no_dots(...)
  by <- check_choice(by, c("epoch", "step"))
  check_flag(reset)
  if (inherits(x, "luz_module_fitted")) {
    return(luz_report(x, by))
  }
  if (is.character(x)) {
    return(file_report(x, by, device, reset))
  }
  if (!is.null(x)) {
    return(fit_report(x, by))
  }
  report <- session_report(by, find_device(device))
  if (reset) {
    reset_log()
  }
  report
}

# That of the running log. Its first `skipped` epochs and their steps are left out, and the rest count from one.
session_report <- function(by, device, skipped = 0) {
  closed <- Filter(
    function(epoch) !is.null(epoch$rows[[device$name]]),
    mget(log_key(seq_len(the$log$epoch)), the$log$epochs, ifnotfound = list(NULL))
  )
  epochs <- rows_to_columns(
    lapply(closed, function(epoch) c(epoch$rows[[device$name]], epoch$values)),
    epoch_columns
  )
  managed <- as.double(vapply(closed, `[[`, TRUE, "managed"))
  steps <- list2DF(native_steps(device$name))
  steps <- annotate_steps(
    steps,
    findInterval(steps$step, cumsum(epochs$steps), left.open = TRUE) + 1,
    the$log$tags
  )
  if (skipped > 0) {
    is_kept <- epochs$epoch > skipped
    is_later <- steps$step > sum(epochs$steps[!is_kept])
    steps <- structure(steps[is_later, ], tags = attr(steps, "tags")[is_later, , drop = FALSE])
    steps[c("step", "epoch")] <- list(steps$step - sum(epochs$steps[!is_kept]), steps$epoch - sum(!is_kept))
    epochs <- `row.names<-`(epochs[is_kept, ], NULL)
    epochs$epoch <- epochs$epoch - skipped
    managed <- managed[is_kept]
  }
  stats <- device_stats(device)
  about <- list(
    device = device$name,
    managed = utils::tail(c(stats$managed, managed, steps$managed), 1) == 1,
    sampled = stats$sampled,
    exact = device$exact,
    steps = steps,
    epochs = cbind(epochs[epoch_columns], managed = managed),
    log = the$log$id,
    step_count = stats$steps,
    capacity = as.double(stats$reserved + stats$free),
    total = as.double(stats$total)
  )
  new_report(if (by == "epoch") epochs else public_steps(steps), by, about)
}

fit_report <- function(fit, by, call = caller_env()) {
  fit <- check_fit(fit, "x", call)
  if (by == "step") {
    abort_input('A fit records its memory by epoch, so {.arg by} must be "epoch", not "step".', call = call)
  }
  exact <- fit$exact %||% TRUE
  about <- list(
    device = fit$device,
    managed = TRUE,
    sampled = !exact,
    exact = exact,
    capacity = NA,
    total = NA
  )
  new_report(cbind(fit$memory, fit$history[-1]), by, about)
}

step_columns <- c(
  "step",
  "steps",
  "epoch",
  "peak",
  "allocated",
  "live",
  "cached",
  "limit",
  "garbage_freed",
  "collections",
  "refused",
  "seconds",
  "spilled"
)
# What the recorder logs besides.
step_internals <- c("kept", "split", "backward", "exact", "managed", "resident", "recovered")

size_columns <- c(
  "allocated",
  "live",
  "peak",
  "cached",
  "resident",
  "limit",
  "garbage_freed",
  "cache_released",
  "refused",
  "spilled"
)

# A data frame from named rows, with NA where a row lacks a column.
rows_to_columns <- function(rows, first = character()) {
  labels <- unique(c(first, unlist(lapply(rows, names))))
  columns <- lapply(stats::setNames(nm = labels), function(label) {
    values <- lapply(rows, function(row) if (label %in% names(row)) row[[label]] else NA)
    unlist(values, use.names = FALSE) %||% numeric()
  })
  list2DF(columns, nrow = length(rows))
}

# `tags` is an environment, by log_key() of the step.
annotate_steps <- function(steps, epoch, tags) {
  steps$epoch <- epoch
  steps$live <- ifelse(steps$collections > 0, steps$kept, NA_real_)
  tags <- mget(log_key(steps$step), tags, ifnotfound = list(NULL))
  attr(steps, "tags") <- rows_to_columns(tags)
  steps
}

public_steps <- function(steps) {
  tags <- attr(steps, "tags")
  list2DF(c(steps[setdiff(step_columns, names(tags))], tags), nrow = nrow(steps))
}

new_report <- function(rows, by, about) {
  own <- if (by == "epoch") epoch_columns else setdiff(step_columns, names(attr(about$steps, "tags")))
  sizes <- intersect(size_columns, own)
  rows[sizes] <- lapply(rows[sizes], new_bytes)
  structure(rows, about = c(about, by = by), class = c("torchmem_report", "data.frame"))
}

# A part of a report is plain data: what `about` says need not hold for it.
#' @export
`[.torchmem_report` <- function(x, ...) {
  attr(x, "about") <- NULL
  class(x) <- "data.frame"
  x[...]
}

#' @rdname mem_report
#' @param n The most rows to print. They are spread over the run, and include the
#'   highest peak.
#' @export
print.torchmem_report <- function(x, ..., n = 12) {
  about <- attr(x, "about")
  writeLines(memory_heading(paste("Memory by", about$by), about$device, about$managed, about$sampled))
  writeLines(strwrap(ending_text(about$ending)))
  if (nrow(x) == 0) {
    writeLines(
      if (about$by == "epoch") {
        'No epochs yet. Call mem_epoch() at the end of each, or try mem_report(by = "step").'
      } else if (about$sampled && !about$managed) {
        "No steps yet. Here they end at mem_step(), or at backward() once mem_manage() is on."
      } else {
        "No steps yet. They end at backward(), or at mem_step()."
      }
    )
    return(invisible(x))
  }
  n <- min(check_number(n, function(rows) rows >= 1, "at least 1"), nrow(x))
  rows <- sort(unique(c(round(seq(1, nrow(x), length.out = n)), which.max(x$peak))))
  shown <- x[rows, , drop = FALSE]
  idle <- c(
    limit = all(is.infinite(x$limit)),
    steps = about$by == "step" && all(x$steps == 1),
    refused = about$by == "step" && all(x$refused == 0),
    spilled = about$by == "step" && all(x$spilled == 0)
  )
  print(shown[setdiff(names(shown), names(which(idle)))], row.names = FALSE, digits = 3)
  if (length(rows) < nrow(x)) {
    writeLines(sprintf("%d of %d rows. Use print(n = Inf) for all.", length(rows), nrow(x)))
  }
  invisible(x)
}
