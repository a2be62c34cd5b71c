# Times in the calendars of climate models, which have dates such as 30 February. The CFtime package does their
# arithmetic. They are held as seconds since 1970 in their own calendar.

model_calendars <- c(
  `360_day` = "360_day",
  `360` = "360_day",
  noleap = "noleap",
  `365_day` = "noleap",
  `365` = "noleap",
  all_leap = "all_leap",
  `366_day` = "all_leap",
  julian = "julian"
)

days_in_year <- c(standard = 365.2425, `360_day` = 360, noleap = 365, all_leap = 366, julian = 365.25)

new_model_times <- function(seconds, calendar) {
  structure(as.double(seconds), calendar = calendar, class = "torchmem_model_times")
}

is_model_times <- function(times) {
  inherits(times, "torchmem_model_times")
}

calendar_of <- function(times) {
  if (is_model_times(times)) attr(times, "calendar") else "standard"
}

#' @export
`[.torchmem_model_times` <- function(x, ...) {
  new_model_times(unclass(x)[...], calendar_of(x))
}

#' @export
format.torchmem_model_times <- function(x, ...) {
  parts <- time_parts(x)
  dates <- sprintf("%04d-%02d-%02d", parts$year, parts$month, parts$day)
  if (length(unique(parts$second)) > 1) paste(dates, format(.POSIXct(parts$second, "UTC"), "%H:%M:%S")) else dates
}

#' @export
print.torchmem_model_times <- function(x, ...) {
  print(format(x), quote = FALSE)
  invisible(x)
}

cf_time <- function(definition, calendar, offsets = NULL) {
  if (!requireNamespace("CFtime", quietly = TRUE)) {
    abort_build("Times in the {.val {calendar}} calendar need the CFtime package, which is not installed.", call = NULL)
  }
  # It warns of times that are out of order, which read_clock() names.
  suppressWarnings(CFtime::CFtime(definition, calendar, offsets))
}

as_cf_time <- function(times) {
  cf_time("seconds since 1970-01-01", calendar_of(times), as.double(times))
}

# From text such as "2001-02-30 12:00:00".
parse_model_times <- function(text, calendar) {
  found <- suppressWarnings(CFtime::parse_timestamps(cf_time("seconds since 1970-01-01", calendar), text))
  new_model_times(found$offset, calendar)
}

# From a file's offsets, with a definition such as "days since 2001-01-01". The standard calendar gives R's own times.
cf_times <- function(definition, calendar, offsets) {
  stamps <- CFtime::as_timestamp(cf_time(definition, calendar, offsets), "timestamp")
  if (calendar %in% names(model_calendars)) {
    parse_model_times(stamps, model_calendars[[calendar]])
  } else {
    as.POSIXct(sub("T", " ", stamps, fixed = TRUE), tz = "UTC")
  }
}

# list(year, month, day, second of the day).
time_parts <- function(times) {
  if (!is_model_times(times)) {
    at <- as.POSIXlt(times)
    return(list(
      year = 1900 + at$year,
      month = 1 + at$mon,
      day = at$mday,
      second = 3600 * at$hour + 60 * at$min + at$sec
    ))
  }
  stamps <- CFtime::as_timestamp(as_cf_time(times), "date")
  number <- function(group) as.integer(sub("^(-?[0-9]+)-([0-9]+)-([0-9]+)$", group, stamps))
  list(year = number("\\1"), month = number("\\2"), day = number("\\3"), second = as.double(times) %% 86400)
}

# Times of the kind of `like`, which is one time, and at its time of day. `months` count from January of the year 0.
# A day past its month's end runs on into the next.
times_on <- function(like, months, days) {
  if (is_model_times(like)) {
    firsts <- parse_model_times(sprintf("%04.0f-%02.0f-01", months %/% 12, months %% 12 + 1), calendar_of(like))
    return(new_model_times(as.double(firsts) + 86400 * (days - 1) + as.double(like) %% 86400, calendar_of(like)))
  }
  at <- as.POSIXlt(rep(like, max(length(months), length(days))))
  at$year[] <- months %/% 12 - 1900
  at$mon[] <- months %% 12
  at$mday[] <- days
  at$isdst[] <- -1L
  at$gmtoff <- rep(NA_integer_, length(at$mday))
  if (inherits(like, "Date")) as.Date(at) else as.POSIXct(at)
}

# Whole days since 1970, in the times' own calendar and zone.
day_numbers <- function(times) {
  if (is_model_times(times)) as.double(times) %/% 86400 else as.double(as.Date(as.POSIXlt(times)))
}

month_numbers <- function(times) {
  parts <- time_parts(times)
  12 * parts$year + parts$month - 1
}

first_of_month <- function(months) {
  as.Date(ISOdate(months %/% 12, months %% 12 + 1, 1))
}

month_lengths <- function(like, months) {
  day_numbers(times_on(like, months + 1, 1)) - day_numbers(times_on(like, months, 1))
}

# From 0 on 1 January.
days_into_year <- function(times) {
  day_numbers(times) - day_numbers(times_on(times[1], 12 * time_parts(times)$year, 1))
}

# The number of 29 Februaries up to each of R's own times.
leap_days_passed <- function(times) {
  parts <- time_parts(times)
  years <- parts$year - (parts$month < 3 & parts$day < 29 | parts$month == 1)
  years %/% 4 - years %/% 100 + years %/% 400
}
