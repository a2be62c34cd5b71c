#' The format of a memory log file
#'
#' `mem_manage(log = )` writes lines of UTF-8 text, with tabs between the cells.
#' [mem_report()] reads such a file, and this page is for reading it with other tools.
#'
#' The first line is `torchmem-log` and the format's version, which is 1. Every other line begins with its kind.
#'
#' | Kind | What the other cells hold |
#' |---|---|
#' | `columns` | A kind, and the names of its cells. |
#' | `run` | The managed device, the host's name and the process id. |
#' | `step` | One device's step. A later row for the same step replaces it. |
#' | `now` | The step under way, the request about to be made, the device's free and total memory, and the Unix time. |
#' | `epoch` | One device's epoch, and the number of its last step. |
#' | `step_tag`, `epoch_tag` | The number of a step or an epoch, and the name, value and type of one of your tags. |
#' | `end` | There are none. The log was closed. |
#'
#' Sizes are in bytes, `NA` is unknown, and a `limit` of `Inf` is none. Columns that [mem_report()] also has mean
#' the same there. A step's `kept` is what was allocated after any collection at its end, and `exact` is 1 if that
#' was a full one. `spill_stop` says what stopped spilling: 0 for nothing, 1 for the cap, 2 for the disk, 3 for
#' main memory and 4 for the number of tensors. `spill_cap` is the cap that was reached. `collection_seconds` is the
#' time that a step's collections took, and `outside` what had been spilled and was not back as it ended. Older files
#' lack those four columns, `postponed`, the peaks by phase, the parts of `spilled`, `written` and `fetched`. In a tag's
#' text, tabs and line ends become spaces.
#'
#' A reader should drop a last line that has no line end, and pass over kinds and columns that it does not know.
#' The version rises only if the meaning of one changes, and [mem_report()] refuses a newer version.
#'
#' Each row goes to the system at once, so it outlives the process, though perhaps not a power cut. Whenever the file
#' has grown by 2 MiB it is replaced by a compacted copy, so a program that follows it has to open it again.
#'
#' @name torchmem_log
#' @examples
#' file <- tempfile()
#' with_mem_manage(for (step in 1:3) mem_step(), log = file)
#'
#' rows <- strsplit(readLines(file), "\t")
#' header <- Find(function(row) identical(row[1:2], c("columns", "step")), rows)
#' steps <- do.call(rbind, Filter(function(row) row[[1]] == "step", rows))
#' colnames(steps) <- c("kind", header[-(1:2)])
#' steps[, c("device", "step", "peak", "resident")]
NULL
