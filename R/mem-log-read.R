# Reads a log file, whole or cut anywhere, into a report. ?torchmem_log gives the format.

# Far more than a log of many devices reaches.
largest_log <- 2^26

# What version 1 promises of each kind of row. Other kinds and columns are passed over.
required_columns <- function() {
  step <- c("device", setdiff(c(step_columns, step_internals), c("epoch", "live")))
  now <- c(step, "requested", "reserved", "free", "total", "sampled", "time")
  c(lapply(written_columns(), setdiff, optional_columns()), list(step = step, now = now))
}

# Columns that early files of version 1 lack.
optional_columns <- function() {
  spilling <- c("spill_stop", "spill_cap", "outside", spill_columns)
  c(spilling, "postponed", "collection_seconds", "train_peak", step_phase_columns)
}

text_columns <- c("device", "host", "name", "value", "type")
# Those where the system may not say, or a phase may not have run.
unknowable_columns <- function() c("split", "resident", "free", "total", "train_peak", step_phase_columns)

# The cells of each whole line.
read_log_lines <- function(path, call) {
  refuse <- function(why) {
    abort_input("{.file {path}} is not a log from {.fn mem_manage}: {why}.", call = call)
  }
  size <- file.size(path)
  if (is.na(size) || dir.exists(path) || file.access(path, 4) != 0) {
    refuse("there is no file there that can be read")
  }
  if (size == 0 || size > largest_log) {
    refuse(if (size == 0) "it is empty" else paste("it is larger than", format_bytes(largest_log)))
  }
  bytes <- readBin(path, "raw", size)
  # A machine that goes down may leave zeros where the last rows were to be.
  text <- iconv(list(bytes[bytes != 0]), "UTF-8", "UTF-8", sub = "byte")
  text <- gsub("\r\n?", "\n", text)
  lines <- trimws(strsplit(text, "\n", fixed = TRUE)[[1]], whitespace = "[ \t\ufeff]")
  if (!endsWith(text, "\n") && !identical(lines[length(lines)], "end")) {
    lines <- utils::head(lines, -1)
  }
  first <- grep(paste0("^", log_signature, "\t[0-9]{1,9}$"), utils::head(lines, 1), value = TRUE)
  if (length(first) == 0) {
    refuse(paste0('its first line is not "', log_signature, '", a tab and a version'))
  }
  version <- as.integer(sub(".*\t", "", first))
  if (version > log_version) {
    abort_input(
      c(
        "{.file {path}} is a log of version {version}, and this torchmem reads up to version {log_version}.",
        i = "Update torchmem to read it."
      ),
      call = call
    )
  }
  strsplit(lines, "\t", fixed = TRUE)
}

# The rows of one kind, with the `line` of each. `damaged` has the lines that were left out.
parse_log_rows <- function(cells, lines, labels, wanted) {
  whole <- lines[lengths(cells[lines]) == length(labels) + 1]
  table <- matrix(as.character(unlist(cells[whole])), nrow = length(labels) + 1)
  is_sound <- rep(TRUE, length(whole))
  rows <- list(line = whole)
  for (label in wanted) {
    text <- rows[[label]] <- table[match(label, labels) + 1, ]
    if (!label %in% text_columns) {
      number <- rows[[label]] <- suppressWarnings(as.double(text))
      is_word <- (text == "Inf" & label == "limit") | (text == "NA" & label %in% unknowable_columns())
      is_sound <- is_sound & (is_word | (is.finite(number) & number >= 0))
    }
  }
  list(rows = list2DF(rows)[is_sound, ], damaged = setdiff(lines, whole[is_sound]))
}

# A data frame for each kind of row, and `is_closed`.
read_log <- function(path, call = caller_env()) {
  cells <- read_log_lines(path, call)
  kinds <- vapply(cells, `[`, "", 1)
  headings <- cells[kinds %in% "columns"]
  labels <- stats::setNames(lapply(headings, `[`, -(1:2)), vapply(headings, `[`, "", 2))
  required <- required_columns()
  parsed <- Map(names(required), required, f = function(kind, wanted) {
    if (!all(wanted %in% labels[[kind]])) {
      abort_input("{.file {path}} is cut or damaged in its heading, where it names the columns.", call = call)
    }
    optional <- intersect(optional_columns(), labels[[kind]])
    parse_log_rows(cells, which(kinds == kind), labels[[kind]], c(wanted, optional))
  })
  strange <- which(!kinds %in% c(NA, "columns", "end", names(labels)))[-1]
  damaged <- sort(c(strange, unlist(lapply(parsed, `[[`, "damaged"))))
  log <- lapply(parsed, `[[`, "rows")
  if (nrow(log$run) != 1 || !"cpu" %in% log$now$device) {
    abort_input("{.file {path}} must hold the start of exactly one run, but is cut or damaged.", call = call)
  }
  if (length(damaged) > 0) {
    cli::cli_warn(
      "Left out {length(damaged)} damaged line{?s} of {.file {path}}, from line {damaged[[1]]} on.",
      class = "torchmem_warning_log"
    )
  }
  c(log, is_closed = "end" %in% kinds)
}

# Whether its process still runs. That can be told only on the same machine.
is_being_written <- function(log, path) {
  if (log$is_closed || log$run$host != log_text(Sys.info()[["nodename"]])) {
    return(FALSE)
  }
  # A container gives each of its runs the same process id.
  if (log$run$process == Sys.getpid()) {
    return(identical(path, the$log_file$path))
  }
  log$run$process <= .Machine$integer.max && !is.na(tools::psnice(log$run$process))
}

# One device's rows in the order of `key`. Of those that repeat it, the last counts.
latest_rows <- function(rows, device, key) {
  rows <- rows[rows$device == device, ]
  rows <- rows[!duplicated(rows[[key]], fromLast = TRUE), ]
  `rownames<-`(rows[order(rows[[key]]), ], NULL)
}

# An environment of lists of tags, by log_key() of their step or epoch.
logged_tags <- function(rows) {
  rows <- rows[!duplicated(paste(rows$number, rows$name), fromLast = TRUE), ]
  values <- as.list(rows$value)
  for (type in c("double", "logical")) {
    is_type <- rows$type == type
    values[is_type] <- as.list(suppressWarnings(as.vector(rows$value[is_type], type)))
  }
  list2env(split(stats::setNames(values, rows$name), log_key(rows$number)), parent = emptyenv())
}

# The last row about the present, and whether it tells of a step that had not ended.
last_seen <- function(log, device) {
  now <- as.list(utils::tail(log$now[log$now$device == device, ], 1))
  c(now, is_open = now$line > max(log$step$line[log$step$device == device], 0))
}

logged_device <- function(log, device, ending, path, call) {
  device <- device_name(device, call)
  logged <- unique(log$now$device)
  if (device == "") {
    return(if (ran_short(ending) || !log$run$device %in% logged) "cpu" else log$run$device)
  }
  candidates <- if (device == "cuda") grep("^cuda", c(log$run$device, logged), value = TRUE) else device
  if (!candidates[1] %in% logged) {
    abort_input(
      "{.arg device} must be one in {.file {path}}, {.or {.val {logged}}}, not {.val {device}}.",
      call = call
    )
  }
  candidates[[1]]
}

file_report <- function(x, by, device, reset, call = caller_env()) {
  path <- check_log_path(x, call = call)
  if (reset) {
    abort_input("{.arg reset} is for the running log, and cannot be used with a file.", call = call)
  }
  log <- read_log(path, call)
  ending <- if (!log$is_closed) {
    new_ending(last_seen(log, "cpu"), max(log$step$step, 0), max(log$now$time), is_being_written(log, path))
  }
  device <- logged_device(log, device, ending, path, call)
  now <- last_seen(log, device)

  epochs <- latest_rows(log$epoch, device, "epoch")
  columns <- c(required_columns()$step[-1], Reduce(intersect, list(optional_columns(), names(log$step), names(now))))
  steps <- latest_rows(log$step, device, "step")[columns]
  if (now$is_open && (now$refused > 0 || !log$is_closed)) {
    steps <- rbind(steps, now[columns])
  }
  # The oldest epochs may have been dropped.
  before <- c(epochs$last_step - epochs$steps, 0)[[1]]
  numbers <- c(NA, epochs$epoch, max(epochs$epoch, 0) + 1)
  epoch <- numbers[findInterval(steps$step, cummax(c(before, epochs$last_step)), left.open = TRUE) + 1]
  steps <- annotate_steps(steps, epoch, logged_tags(log$step_tag))

  about <- list(
    device = device,
    managed = utils::tail(c(now$managed, steps$managed), 1) == 1,
    sampled = now$sampled == 1,
    exact = now$sampled == 0,
    steps = steps,
    epochs = epochs[setdiff(names(epochs), c("line", "device"))],
    capacity = now$reserved + now$free,
    total = now$total,
    ending = ending,
    unfinished = if (now$is_open && now$refused == 0 && !log$is_closed) now$step
  )
  if (by == "step") {
    return(new_report(public_steps(steps), by, about))
  }
  values <- mget(log_key(epochs$epoch), logged_tags(log$epoch_tag), ifnotfound = list(NULL))
  new_report(public_epochs(epochs, rows_to_columns(values)), by, about)
}
