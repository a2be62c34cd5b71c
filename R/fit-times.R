# The times of a series' frames. A clock, list(unit, step), says how far apart they are.

clock_units <- c("month", "day", "second", "number")

is_dated <- function(times) {
  inherits(times, c("Date", "POSIXct"))
}

# The times that an array's labels spell, or NULL unless they all do. Only the year first is unambiguous.
label_times <- function(labels) {
  labels <- trimws(iconv(labels, to = "ASCII", sub = "?"))
  labels <- sub("^([0-9]{4}[-/][0-9]{1,2})$", "\\1-01", labels)
  pattern <- "^X?([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})([ T]([0-9]{1,2}):([0-9]{2})(:([0-9]{2}))?( ?Z| UTC)?)?$"
  if (length(labels) == 0 || !all(grepl(pattern, labels))) {
    return(NULL)
  }
  part <- function(group) as.double(paste0("0", sub(pattern, paste0("\\", group), labels)))
  times <- ISOdatetime(part(1), part(2), part(3), part(5), part(6), part(8), tz = "UTC")
  if (!anyNA(times)) {
    if (any(grepl(":", labels, fixed = TRUE))) times else as.Date(times)
  }
}

# Times as a count of `unit`. Months and days are those of the calendar, whatever their length.
time_index <- function(times, unit) {
  switch(
    unit,
    month = 12 * as.POSIXlt(times)$year + as.POSIXlt(times)$mon,
    day = as.double(as.Date(as.POSIXlt(times))),
    second = as.double(as.POSIXct(times)),
    number = as.double(times)
  )
}

time_unit <- function(times) {
  if (!is_dated(times)) {
    return("number")
  }
  days <- stats::median(diff(time_index(times, "second"))) / 86400
  # Monthly data are stamped at the start, the middle or the end of the month.
  if (days > 27 && diff(range(as.POSIXlt(times)$mday)) <= 3) {
    "month"
  } else if (length(unique(format(as.POSIXlt(times), "%H:%M:%S"))) == 1) {
    "day"
  } else {
    "second"
  }
}

clock_text <- function(clock) {
  if (clock$unit == "number") format(clock$step) else count_text(clock$step, clock$unit)
}

# The clock of evenly spaced times, or NULL without any. It must be the `expected` one, if any.
read_clock <- function(times, expected, arg, call) {
  if (is.null(times)) {
    return(NULL)
  }
  check_order(times, arg, call)
  if (!is.null(expected) && is_dated(times) != (expected$unit != "number")) {
    abort_input(
      "The times of {.arg {arg}} must be {if (is_dated(times)) 'plain numbers' else 'dates'}, like those before.",
      call = call
    )
  }
  if (length(times) == 1) {
    return(expected)
  }
  unit <- expected$unit %||% time_unit(times)
  gaps <- diff(time_index(times, unit))
  clock <- expected %||% list(unit = unit, step = sort(gaps)[[ceiling(length(gaps) / 2)]])
  uneven <- which(abs(gaps - clock$step) > 0.01 * clock$step | gaps == 0)
  if (length(uneven) > 0) {
    shown <- utils::head(uneven, 3)
    places <- paste(format(times)[shown], "to", format(times)[shown + 1]) # nolint: object_usage_linter.
    abort_input(
      c(
        "The times of {.arg {arg}} must be {clock_text(clock)} apart, but {length(uneven)} step{?s} {?is/are} not.",
        x = "See {places}.",
        i = "Fill a gap with frames of NA.",
        i = "If there is none, as in a calendar without leap days, remove the times."
      ),
      call = call
    )
  }
  expected %||% list(unit = unit, step = mean(gaps))
}

check_order <- function(times, arg, call) {
  if (anyNA(times)) {
    abort_input(
      "Frame {which(is.na(times))[[1]]} of {.arg {arg}} has no time, though others have.",
      call = call
    )
  }
  late <- which(diff(as.double(times)) <= 0)
  if (length(late) > 0) {
    abort_input(
      c(
        paste(
          "The times of {.arg {arg}} must rise, but frame {late[[1]] + 1}, at {format(times)[[late[[1]] + 1]]},",
          "follows {format(times)[[late[[1]]]]}."
        ),
        i = if (anyDuplicated(times)) {
          "Several variables go in a {.fn terra::sds}, or in a stars object's attributes."
        }
      ),
      call = call
    )
  }
}

# How many steps of `clock` it is from `from` to `to`, or NA if that is no whole number.
steps_between <- function(from, to, clock) {
  steps <- (time_index(to, clock$unit) - time_index(from, clock$unit)) / clock$step
  ifelse(abs(steps - round(steps)) <= 0.01, round(steps), NA)
}

# The `count` times that follow `times`, or NULL without a clock.
later_times <- function(times, clock, count) {
  if (is.null(clock)) {
    return(NULL)
  }
  last <- times[length(times)]
  ahead <- clock$step * seq_len(count)
  if (clock$unit %in% c("number", "second")) {
    return(last + ahead)
  }
  later <- as.POSIXlt(rep(last, count))
  if (clock$unit == "day") {
    later$mday <- later$mday + ahead
  } else {
    ends_month <- all(as.POSIXlt(as.Date(as.POSIXlt(times)) + 1)$mday == 1)
    months <- time_index(last, "month") + ahead
    later$year <- months %/% 12
    later$mon <- months %% 12
    last_day <- as.POSIXlt(ISOdate(1900 + (months + 1) %/% 12, (months + 1) %% 12 + 1, 1) - 86400)$mday
    later$mday <- if (ends_month) last_day else pmin(later$mday, last_day)
  }
  later$isdst[] <- -1L
  later$gmtoff <- rep(NA_integer_, count)
  if (inherits(times, "Date")) as.Date(later) else as.POSIXct(later)
}

# Where, among `times`, the `steps` times from the first of `x` on begin.
match_times <- function(times, x, steps, arg, call) {
  read_clock(times, x$clock, arg, call)
  first <- steps_between(times[1], x$times[1], x$clock) + 1
  if (is.na(first) || first < 1 || first + steps - 1 > length(times)) {
    wanted <- format(c(x$times, later_times(x$times, x$clock, steps))[c(1, steps)]) # nolint: object_usage_linter.
    abort_input(
      "{.arg {arg}} must cover the times from {wanted[[1]]} to {wanted[[2]]}, not {format(range(times))}.",
      call = call
    )
  }
  first
}
