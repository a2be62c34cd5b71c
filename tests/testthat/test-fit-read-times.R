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

test_that("composites start afresh each year, and dekads and half-months each month", {
  composites <- function(step, years) {
    do.call(c, lapply(years, function(year) as.Date(paste0(year, "-01-01")) + seq(0, 364, step)))
  }
  for (step in c(8, 16)) {
    all <- composites(step, 2011:2014)
    for (count in c(10, length(all) / 4 - 1, length(all) / 2)) {
      expect_equal(following(all[seq_len(count)], length(all) - count), format(all[-seq_len(count)]))
    }
    expect_equal(clock_cycles(read_clock(all, NULL, "x", NULL)), length(all) / 4)
  }
  on_days <- function(days) as.Date(sprintf("2012-%02d-%02d", rep(1:4, each = length(days)), days))
  for (all in list(on_days(c(1, 11, 21)), on_days(c(1, 16)), on_days(c(1, 11, 21))[-1] - 1)) {
    expect_equal(following(all[1:5], length(all) - 5), format(all[-(1:5)]))
  }
})

test_that("days without 29 February go on without it, and have years of 365", {
  days <- as.Date("2003-12-01") + 0:1600
  days <- days[format(days, "%m-%d") != "02-29"]
  expect_equal(following(days[1:400], 1199), format(days[-(1:400)]))
  expect_equal(clock_cycles(read_clock(days, NULL, "x", NULL)), 365)
})

test_that("the phase of dated days follows the date, whatever the period is rounded to", {
  clock <- read_clock(as.Date("2001-01-01") + 0:9, NULL, "x", NULL)
  positions <- as.double(as.Date(c("2001-07-01", "2041-07-01", "2101-07-01")) - as.Date("2000-12-31"))
  expect_lte(diff(range(season_phase(positions, check_season(365, clock)))), 1)
})

test_that("a missing date is a frame of NA, in the data, the targets and what is known ahead", {
  skip_without_fits()
  x <- `rownames<-`(wave(14), format(as.Date("2000-01-01") + 7 * 0:13))
  blank <- x
  blank[5:6, , ] <- NA
  known <- replace(sin(1:15), 5:6, NA)
  run <- function(x, known) {
    fit <- withr::with_seed(1, tiny_fit(x, window = 2, future = utils::head(known, -1)))
    predict(fit, x, future = known)
  }
  expect_identical(run(x[-(5:6), , ], known[-(5:6)]), run(blank, known))
  expect_identical(rownames(run(blank, known)), "2000-04-08")
})

test_that("uneven steps, disorder and another step are named", {
  months <- seq(as.Date("2000-01-01"), by = "month", length.out = 8)
  expect_input_error(following(months[1] + c(0, 7, 14, 18, 25)), "7 days apart, but 1 step is not.*01-15 to 2000-01-19")
  expect_input_error(following(months[c(1, 3, 2)]), "frame 3, at 2000-02-01, follows 2000-03-01")
  expect_input_error(following(months[c(1, 1, 2)]), "Several variables")
  expect_input_error(following(replace(months, 2, NA)), "Frame 2 of `x` has no time")
  expect_input_error(read_clock(months, list(unit = "day", step = 1), "x", NULL), "1 day apart")
  expect_input_error(read_clock(1:3, list(unit = "day", step = 1), "x", NULL), "must be dates")
})
