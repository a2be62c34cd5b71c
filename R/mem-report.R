#' The memory of a loop, by epoch or by step
#'
#' The log starts when torchmem is loaded, and again at each [mem_manage()].
#' Steps are found from `backward()`, which the portable build hears of only while
#' it manages. Epochs need [mem_epoch()]. `plot()` draws
#' live tensors, garbage, the cache, the peak and the limit over time, and marks the
#' epochs and the peaks of their evaluation.
#'
#' @section Phases:
#' Each request for memory belongs to one phase of the loop, and a phase's peak is the most that was
#' allocated while it ran, garbage from earlier phases included.
#'
#' * **Forward** runs with gradients on. It includes what a model does without gradients inside its own `forward()`.
#' * **Backward** is a backward pass.
#' * **The update** is an optimizer's `step()`, or what follows backward with gradients off and calls no module.
#' * **Evaluation** is the rest of what runs with gradients off, as under [torch::with_no_grad()]. It lasts
#'   until forward starts a graph or [mem_epoch()] is called, so it includes the loading of the next batch.
#'   Validation that leaves gradients on counts as forward.
#'
#' A phase that asked for no memory has a peak of `NA`. So have all phases in the portable build, which cannot tell
#' them apart. The report of a [convlstm_fit()] has no columns for them.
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
#'   `collection_time` and `seconds`. `train_peak` is the peak of forward, backward
#'   and the update, and `eval_peak` that of evaluation.
#'
#'   By step: its `epoch`; its exact `peak`; `allocated` as it ended, and `live`,
#'   what a collection then left, if one ran; `cached`, `limit`, `garbage_freed`,
#'   `collections` and `seconds`; `refused`, the size of a request that failed; and
#'   `spilled`, what was moved off the device to make room. `forward_peak`,
#'   `backward_peak`, `update_peak` and `eval_peak` are its peaks by phase; evaluation
#'   between two steps counts towards one of them. `postponed` is how often a
#'   collection was due, and was put off to save time. `spilled_weights`,
#'   `spilled_gradients`, `spilled_optimizer` and `spilled_activations` are parts of
#'   `spilled`, `written` is what had to be copied for that, and `fetched` is what came
#'   back. Printing sums those six up in words.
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
    lapply(closed, function(epoch) c(epoch$rows[[device$name]], managed = as.double(epoch$managed))),
    c(epoch_columns, epoch_phase_columns, "managed")
  )
  epoch_tags <- rows_to_columns(lapply(closed, `[[`, "values"))
  steps <- list2DF(native_steps(device$name, open_one = FALSE))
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
    epoch_tags <- epoch_tags[is_kept, , drop = FALSE]
  }
  stats <- device_stats(device)
  about <- list(
    device = device$name,
    managed = utils::tail(c(stats$managed, epochs$managed, steps$managed), 1) == 1,
    sampled = stats$sampled,
    exact = device$exact,
    steps = steps,
    open_step = if (nrow(steps) == 0) list2DF(native_steps(device$name, open_one = TRUE)),
    epochs = epochs,
    log = the$log$id,
    step_count = stats$steps,
    capacity = as.double(stats$reserved + stats$free),
    total = as.double(stats$total)
  )
  new_report(if (by == "epoch") public_epochs(epochs, epoch_tags) else public_steps(steps), by, about)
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
  new_report(public_epochs(fit$memory, fit$history[-1]), by, about)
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
step_phase_columns <- c("forward_peak", "backward_peak", "update_peak", "eval_peak")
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
  "spilled",
  "train_peak",
  step_phase_columns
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

# The public columns of `rows`, which may lack the later ones, and then the user's `tags`.
public_rows <- function(rows, columns, tags) {
  own <- setdiff(intersect(columns, names(rows)), names(tags))
  structure(list2DF(c(rows[own], tags), nrow = nrow(rows)), tags = as.character(names(tags)))
}

public_steps <- function(steps) {
  public_rows(steps, c(step_columns, step_phase_columns, "postponed", spill_columns), attr(steps, "tags"))
}

public_epochs <- function(epochs, tags) {
  public_rows(epochs, c(epoch_columns, epoch_phase_columns), tags)
}

# `rows` are from public_rows().
new_report <- function(rows, by, about) {
  about <- c(about, list(by = by, tags = attr(rows, "tags")))
  sizes <- intersect(c(size_columns, spill_columns), setdiff(names(rows), about$tags))
  rows[sizes] <- lapply(rows[sizes], new_bytes)
  structure(rows, tags = NULL, about = about, class = c("torchmem_report", "data.frame"))
}

# The names of the user's columns. Reports of earlier releases do not list them.
tag_names <- function(report) {
  about <- attr(report, "about")
  about[["tags"]] %||%
    if (about$by == "epoch") setdiff(names(report), epoch_columns) else names(attr(about$steps, "tags"))
}

# A part of a report is plain data: what `about` says need not hold for it.
#' @export
`[.torchmem_report` <- function(x, ...) {
  attr(x, "about") <- NULL
  class(x) <- "data.frame"
  x[...]
}
