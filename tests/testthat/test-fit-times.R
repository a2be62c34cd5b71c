following <- function(times, count = 2) {
  format(later_times(times, read_clock(times, NULL, "x", NULL), count))
}

test_that("times go on by the calendar", {
  dates <- function(...) as.Date(c(...))
  expect_equal(following(dates("2011-07-01", "2011-08-01", "2011-09-01")), c("2011-10-01", "2011-11-01"))
  expect_equal(following(dates("2011-10-31", "2011-11-30"), 3), c("2011-12-31", "2012-01-31", "2012-02-29"))
  expect_equal(following(dates("2011-01-16", "2011-02-15", "2011-03-16")), c("2011-04-16", "2011-05-16"))
  expect_equal(following(dates("2003-06-01", "2004-06-01")), c("2005-06-01", "2006-06-01"))
  expect_equal(following(dates("2011-12-18", "2011-12-25")), c("2012-01-01", "2012-01-08"))
  expect_equal(following(c(0.5, 0.75, 1)), c("1.25", "1.50"))

  # The clocks go forward on the 28th.
  berlin <- function(...) as.POSIXct(c(...), tz = "Europe/Berlin")
  expect_equal(following(berlin("2021-03-26 12:00", "2021-03-27 12:00"), 1), "2021-03-28 12:00:00")
  expect_equal(following(berlin("2021-03-28 00:00", "2021-03-28 01:00"), 1), "2021-03-28 03:00:00")
})

test_that("gaps, disorder and another step are named", {
  months <- seq(as.Date("2000-01-01"), by = "month", length.out = 8)
  expect_input_error(following(months[-4]), "1 month apart, but 1 step is not.*2000-03-01 to 2000-05-01")
  expect_input_error(following(months[c(1, 3, 2)]), "frame 3, at 2000-02-01, follows 2000-03-01")
  expect_input_error(following(months[c(1, 1, 2)]), "Several variables")
  expect_input_error(following(replace(months, 2, NA)), "Frame 2 of `x` has no time")
  expect_input_error(read_clock(months, list(unit = "day", step = 1), "x", NULL), "1 day apart")
  expect_input_error(read_clock(1:3, list(unit = "day", step = 1), "x", NULL), "must be dates")
})
