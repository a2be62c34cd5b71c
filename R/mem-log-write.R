# R's side of the log file: which path may be taken, and the rows about epochs and tags. The native
# journal writes the rest. ?torchmem_log gives the format.

log_signature <- "torchmem-log"
log_version <- 1
longest_logged_text <- 200

# The columns of each kind of row that R writes.
written_columns <- function() {
  tag <- c("number", "name", "value", "type")
  list(
    run = c("device", "host", "process"),
    epoch = c("device", epoch_columns, epoch_phase_columns, "managed", "last_step"),
    step_tag = tag,
    epoch_tag = tag
  )
}

# An absolute path, so that the loop may change its working directory. NULL stays NULL.
check_log_path <- function(x, arg = caller_arg(x), call = caller_env()) {
  if (is.null(x)) {
    return(NULL)
  }
  if (!rlang::is_string(x) || !nzchar(x) || !validEnc(x) || nchar(x, "bytes") > 1000) {
    abort_input(
      '{.arg {arg}} must be the path of a file, such as "memory.log", not {describe(x)}.',
      call = call
    )
  }
  if (file.exists(x)) {
    normalizePath(x, "/")
  } else {
    file.path(normalizePath(dirname(x), "/", mustWork = FALSE), basename(x))
  }
}

# Not a warning, which Rscript holds back until the loop has ended, and options(warn = 2) makes fatal.
inform_log <- function(message, .envir = parent.frame()) {
  cli::cli_inform(message, class = "torchmem_message_log", .envir = .envir)
}

inform_no_log <- function(path, reason) {
  inform_log(c(
    "!" = "The memory log is not being written to {.file {path}}. {reason}.",
    i = "The loop goes on, and {.fn mem_report} still has the log in this process."
  ))
}

# Native code cannot speak in the middle of a step, so R asks at each collection, mark and close.
# Returns whether there was any.
announce_log_trouble <- function(path = the$log_file$path) {
  trouble <- if (is.null(path)) "" else native_journal_trouble()
  if (nzchar(trouble)) {
    inform_no_log(path, trouble)
  }
  invisible(nzchar(trouble))
}

# Why `path` must be left as it is, or NULL. An unclosed log is evidence, and is moved out of the way.
clear_log_path <- function(path) {
  if (!isTRUE(file.size(path) > 0)) {
    return(NULL)
  }
  earlier <- try_read_log(path)
  if (is.null(earlier)) {
    return("Something is there that is not a log of this version of torchmem, and it is left as it is")
  }
  if (file.access(path, 2) != 0) {
    return("The file is read-only")
  }
  if (is_being_written(earlier, path)) {
    return(paste("Process", earlier$run$process, "is still writing it"))
  }
  if (!earlier$is_closed) {
    kept <- paste0(path, ".previous")
    is_taken <- file.exists(kept) && is.null(try_read_log(kept))
    if (is_taken || !suppressWarnings(file.rename(path, kept))) {
      return(paste("It has the log of a run that was cut short, which cannot be moved to", basename(kept)))
    }
    inform_log(c(i = "The log of an earlier run, which was cut short, is now {.file {kept}}."))
  }
  NULL
}

try_read_log <- function(path) {
  tryCatch(suppressWarnings(read_log(path)), torchmem_error_input = function(error) NULL)
}

open_log_file <- function(path, device) {
  obstacle <- clear_log_path(path)
  if (!is.null(obstacle)) {
    return(inform_no_log(path, obstacle))
  }
  columns <- written_columns()
  heading <- c(
    log_row(log_signature, log_key(log_version)),
    unlist(Map(log_row, "columns", names(columns), columns)),
    log_row("run", device, log_text(Sys.info()[["nodename"]]), log_key(Sys.getpid()))
  )
  native_open_journal(enc2utf8(path), paste(heading, collapse = ""))
  if (announce_log_trouble(path)) {
    return(invisible())
  }
  the$log_file <- list(path = path, device = device)
  if (is.null(the$log_closer)) {
    the$log_closer <- new.env(parent = emptyenv())
    reg.finalizer(the$log_closer, function(closer) close_log_file(), onexit = TRUE)
  }
  lapply(seq_len(the$log$epoch), write_epoch)
  lapply(sort(as.double(names(the$log$tags))), write_step_tags)
  invisible()
}

close_log_file <- function() {
  path <- the$log_file$path
  if (!is.null(path)) {
    the$log_file <- NULL
    native_close_journal()
    announce_log_trouble(path)
  }
}

# `was` is an earlier value of the$log_file.
restore_log_file <- function(was) {
  if (!identical(was, the$log_file)) {
    close_log_file()
    if (!is.null(was)) {
      open_log_file(was$path, was$device)
    }
  }
}

log_row <- function(...) {
  paste0(paste(c(...), collapse = "\t"), "\n")
}

# A single value as a cell.
log_text <- function(value) {
  if (is.numeric(value)) {
    return(sprintf("%.17g", value))
  }
  text <- iconv(enc2utf8(as.character(value)), "UTF-8", "UTF-8", sub = "byte")
  chartr("\t\r\n", "   ", substr(text, 1, longest_logged_text))
}

tag_rows <- function(kind, number, tags) {
  rows <- Map(names(tags), tags, f = function(name, value) {
    type <- if (is.character(value) && is.na(value)) "logical" else typeof(value)
    log_row(kind, log_key(number), log_text(name), log_text(value), type)
  })
  paste(rows, collapse = "")
}

write_step_tags <- function(step) {
  tags <- if (!is.null(the$log_file)) the$log$tags[[log_key(step)]]
  if (!is.null(tags)) {
    native_journal_note(FALSE, step, tag_rows("step_tag", step, tags))
  }
  announce_log_trouble()
}

write_epoch <- function(number) {
  if (is.null(the$log_file)) {
    return(invisible())
  }
  epoch <- the$log$epochs[[log_key(number)]]
  rows <- Map(names(epoch$rows), epoch$rows, f = function(device, row) {
    log_row("epoch", device, sprintf("%.15g", c(unlist(row), epoch$managed, epoch$last_step)))
  })
  native_journal_note(
    TRUE,
    number,
    paste(c(rows, tag_rows("epoch_tag", number, epoch$values)), collapse = "")
  )
  announce_log_trouble()
}
