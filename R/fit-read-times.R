# The times of a series' frames. A clock, list(unit, step, ...), says how they follow one another.
#
#   number, second, day, month   Even steps of that unit. With `skips_leap_days`, 29 February is no day.
#   year part                    Steps of so many days that start afresh each year, `offset` days after 1 January, as
#                                satellite composites do.
#   month part                   The same `days` of each month, as dekads have. 31 stands for a month's last day.
#
# Times in a model's calendar add its name, as `calendar`.

clock_units <- c("month", "day", "second", "number", "year part", "month part")

# A series may have this many steps for each frame that it has.
most_steps_per_frame <- 20

is_dated <- function(times) {
  inherits(times, c("Date", "POSIXct")) || is_model_times(times)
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

parts_in_year <- function(clock) {
  ceiling((365 - clock$offset) / clock$step)
}

# Whether each time is on the last day of its month.
ends_month <- function(times) {
  time_parts(times)$day == month_lengths(times[1], month_numbers(times))
}

# Times as a count of steps, which is not whole, or is NA, for one that lies between two.
count_steps <- function(times, clock) {
  skipped <- if (isTRUE(clock$skips_leap_days)) leap_days_passed(times) else 0
  switch(
    clock$unit,
    number = as.double(times) / clock$step,
    second = (as.double(if (is_model_times(times)) times else as.POSIXct(times)) - 86400 * skipped) / clock$step,
    day = (day_numbers(times) - skipped) / clock$step,
    month = month_numbers(times) / clock$step,
    "year part" = time_parts(times)$year * parts_in_year(clock) + (days_into_year(times) - clock$offset) / clock$step,
    "month part" = {
      days <- replace(time_parts(times)$day, 31 %in% clock$days & ends_month(times), 31)
      month_numbers(times) * length(clock$days) + match(days, clock$days) - 1
    }
  )
}

# How many steps of `clock` it is from `from` to `to`, or NA if that is no whole number.
steps_between <- function(from, to, clock) {
  steps <- count_steps(to, clock) - count_steps(from, clock)
  ifelse(abs(steps - round(steps)) <= 0.01, round(steps), NA)
}

usual_gap <- function(counts) {
  sort(diff(counts))[[length(counts) %/% 2]]
}

# The clock of even steps that suits most of the gaps.
even_clock <- function(times) {
  count <- function(unit) count_steps(times, list(unit = unit, step = 1))
  unit <- if (!is_dated(times)) {
    "number"
  } else if (usual_gap(count("day")) > 27 && diff(range(time_parts(times)$day)) <= 3) {
    "month" # stamped at the start, the middle or the end
  } else if (length(unique(time_parts(times)$second)) == 1) {
    "day"
  } else {
    "second"
  }
  gaps <- diff(count(unit))
  usual <- usual_gap(count(unit))
  list(unit = unit, step = mean(gaps[abs(gaps - usual) <= 0.01 * usual]))
}

# The clocks that the times may have, the likeliest first.
possible_clocks <- function(times) {
  even <- even_clock(times)
  if (!even$unit %in% c("day", "second")) {
    return(list(even))
  }
  without_leap_days <- if (!is_model_times(times)) list(c(even, skips_leap_days = TRUE))
  if (even$unit == "second" || even$step == 1) {
    return(c(list(even), without_leap_days))
  }
  days <- time_parts(times)$day
  is_last <- ends_month(times)
  stamps <- sort(unique(if (all(is_last[days > 27])) replace(days, is_last, 31) else days))
  monthly <- if (length(stamps) > 1 && abs(length(stamps) * even$step / 30.4 - 1) < 0.15) {
    list(list(unit = "month part", step = 1, days = as.double(stamps)))
  }
  yearly <- list(list(unit = "year part", step = even$step, offset = days_into_year(times[1]) %% even$step))
  # Within one year, only their start tells composites from even steps. Weeks run on.
  is_composite <- even$step %% 7 != 0 && yearly[[1]]$offset %in% c(0, even$step / 2)
  c(monthly, if (is_composite) yearly, list(even), if (!is_composite) yearly, without_leap_days)
}

clock_text <- function(clock) {
  switch(
    clock$unit,
    number = format(clock$step),
    "year part" = paste(count_text(clock$step, "day"), "(afresh each year)"),
    "month part" = sprintf("a part of a month (on days %s)", toString(clock$days)),
    count_text(clock$step, clock$unit)
  )
}

# Which of the gaps between `times` the clock cannot have. A missing date is no such gap, unless most are missing.
odd_gaps <- function(times, clock) {
  gaps <- diff(count_steps(times, clock))
  is_odd <- is.na(gaps) | abs(gaps - round(gaps)) > 0.01 | gaps < 0.5
  is_sparse <- !any(is_odd) && (mean(gaps < 1.5) < 1 / 3 || sum(gaps) > most_steps_per_frame * length(times))
  which(is_odd | (is_sparse & gaps > 1.5))
}

# The clock of some times, or NULL without any. It must be the `expected` one, if any.
read_clock <- function(times, expected, arg, call) {
  if (is.null(times)) {
    return(NULL)
  }
  check_order(times, arg, call)
  if (!is.null(expected)) {
    check_time_kind(times, expected, arg, call)
  }
  if (length(times) == 1) {
    return(expected)
  }
  clocks <- if (is.null(expected)) possible_clocks(times) else list(expected)
  odd <- lapply(clocks, odd_gaps, times = times)
  spans <- vapply(clocks, function(clock) round(diff(count_steps(times[c(1, length(times))], clock))), 0)
  best <- order(lengths(odd), spans)[[1]]
  clock <- clocks[[best]]
  if (length(odd[[best]]) > 0) {
    uneven <- odd[[best]]
    shown <- utils::head(uneven, 3)
    places <- paste(format(times)[shown], "to", format(times)[shown + 1]) # nolint: object_usage_linter.
    abort_input(
      c(
        "The times of {.arg {arg}} must be {clock_text(clock)} apart, but {length(uneven)} step{?s} {?is/are} not.",
        x = "See {places}.",
        i = "Some steps may be missing. To take the frames as evenly spaced, remove the times."
      ),
      call = call
    )
  }
  clock$calendar <- if (is_model_times(times)) calendar_of(times)
  clock
}

check_time_kind <- function(times, expected, arg, call) {
  if (is_dated(times) != (expected$unit != "number")) {
    abort_input(
      "The times of {.arg {arg}} must be {if (is_dated(times)) 'plain numbers' else 'dates'}, like those before.",
      call = call
    )
  }
  calendar <- expected$calendar %||% "standard"
  # Every calendar has the same months.
  if (calendar_of(times) != calendar && expected$unit != "month") {
    abort_input(
      "The times of {.arg {arg}} must be in the {.val {calendar}} calendar, not in {.val {calendar_of(times)}}.",
      call = call
    )
  }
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

# The times that lie so many `steps` after `anchor`. `times` are the series' own, which show how it stamps its months.
times_after <- function(anchor, steps, clock, times = anchor) {
  ahead <- clock$step * steps
  if (isTRUE(clock$skips_leap_days)) {
    # The calendar repeats every 365 days, so each time has the date of its place in a year that is no leap year.
    unit <- if (clock$unit == "day") 86400 else 1
    parts <- time_parts(anchor)
    seconds <- 86400 * days_into_year(ISOdate(2001, parts$month, parts$day)) + parts$second + unit * ahead
    plain <- time_parts(.POSIXct(seconds %% (365 * 86400), "UTC"))
    dates <- times_on(anchor, 12 * (parts$year + seconds %/% (365 * 86400)) + plain$month - 1, plain$day)
    return(if (unit == 1) dates + plain$second - parts$second else dates)
  }
  on_day <- function(months, days) times_on(anchor, months, pmin(days, month_lengths(anchor, months)))
  counts <- round(count_steps(anchor, clock)) + steps
  switch(
    clock$unit,
    number = ,
    second = anchor + ahead,
    day = times_on(anchor, month_numbers(anchor), time_parts(anchor)$day + ahead),
    month = on_day(month_numbers(anchor) + ahead, if (all(ends_month(times))) 31 else time_parts(anchor)$day),
    "year part" = {
      each <- parts_in_year(clock)
      times_on(anchor, 12 * (counts %/% each), 1 + clock$offset + clock$step * (counts %% each))
    },
    "month part" = on_day(counts %/% length(clock$days), clock$days[counts %% length(clock$days) + 1])
  )
}

# The `count` times that follow `times`, or NULL without a clock.
later_times <- function(times, clock, count) {
  if (!is.null(clock)) times_after(times[length(times)], seq_len(count), clock, times)
}

# The steps in a year and in a day, of those that have at least two.
clock_cycles <- function(clock) {
  year <- days_in_year[[if (isTRUE(clock$skips_leap_days)) "noleap" else clock$calendar %||% "standard"]]
  cycles <- switch(
    clock$unit %||% "number",
    month = 12 / clock$step,
    day = year / clock$step,
    second = c(year, 1) * 86400 / clock$step,
    "year part" = parts_in_year(clock),
    "month part" = 12 * length(clock$days)
  )
  cycles[cycles >= 2]
}

# Where, among `times`, which have no gaps, the `steps` times from the first of `x` on begin.
match_times <- function(times, x, steps, arg, call) {
  first <- steps_between(times[1], x$times[1], x$clock) + 1
  if (is.na(first) || first < 1 || first + steps - 1 > length(times)) {
    wanted <- format(times_after(x$times[1], c(0, steps - 1), x$clock, x$times)) # nolint: object_usage_linter.
    own <- format(times[c(1, length(times))]) # nolint: object_usage_linter.
    abort_input("{.arg {arg}} must cover the times from {wanted[[1]]} to {wanted[[2]]}, not {own}.", call = call)
  }
  first
}
