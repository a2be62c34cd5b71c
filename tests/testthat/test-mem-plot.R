# The arguments of the calls to a graphics primitive that `code` makes.
drawn <- function(code, primitive) {
  withr::local_pdf(NULL)
  grDevices::dev.control("enable")
  force(code)
  calls <- lapply(grDevices::recordPlot()[[1]], function(entry) as.list(entry[[2]]))
  lapply(Filter(function(call) identical(call[[1]]$name, primitive), calls), `[`, -1)
}

test_that("a profile is drawn as a bar for each module, and the smallest share one", {
  sizes <- lapply(profile_colours, function(colour) new_bytes(c(1, 4, 0, 2, 3) * mib))
  profile <- structure(
    list2DF(c(list(module = letters[1:5]), sizes)),
    class = c("torchmem_profile", "data.frame")
  )
  expect_equal(drawn(plot(profile, n = 2), "C_axis")[[1]][[3]], c("(others)", "e", "b"))
  ends <- vapply(drawn(plot(profile, n = 2), "C_rect")[1:3], function(bar) max(bar[[3]]), 0)
  expect_equal(ends, c(15, 15, 20))
})

test_that("a report of one step or two has whole steps on its axis", {
  mem_report(reset = TRUE)
  for (count in 1:2) {
    mem_step()
    ticks <- lapply(drawn(plot(mem_report(by = "step")), "C_axis"), `[[`, 2)
    expect_equal(unlist(ticks), seq_len(count))
  }
})

test_that("a plot by step marks where each epoch ends, and its evaluation", {
  with_mem_manage(
    for (steps in c(3, 2, 4)) {
      replicate(steps, mem_step())
      mem_epoch()
    }
  )
  report <- mem_report(device = "cpu", reset = TRUE)
  attr(report, "about")$steps$forward_peak <- mib
  attr(report, "about")$epochs$eval_peak <- c(2, NA, 3) * mib
  expect_equal(drawn(plot(report), "C_segments")[[1]][[1]], c(3, 5, 9))
  trace <- memory_trace(report)
  expect_equal(c(evaluation_peaks(trace, epoch_ends(trace, report))), list(step = c(3, 9), peak = c(2, 3) * mib))
})

test_that("a profile's timeline is drawn stacked, with its phases and its peak", {
  rows <- data.frame(
    phase = c("forward", "forward", "backward", "update"),
    module = c("a", "b", "b", NA),
    requested = mib,
    activations = c(1, 3, 3, 0) * mib,
    other = c(0, 1, 2, 1) * mib,
    garbage = c(0, 0, 1, 0) * mib
  )
  fixed <- c(parameters = 1, gradients = 1, optimizer = 2) * mib
  profile <- structure(
    list2DF(c(list(module = c("a", "b")), lapply(profile_colours, function(colour) new_bytes(1:2 * mib)))),
    timeline = new_timeline(rows, fixed, input = 0),
    class = c("torchmem_profile", "data.frame")
  )
  expect_equal(vapply(drawn(plot(profile), "C_polygon"), function(band) max(band[[2]]), 0), c(10, 9, 7, 4, 2, 1))
  expect_equal(drawn(plot(profile), "C_mtext")[[1]][[1]], c("forward", "backward", "update"))
  expect_equal(drawn(plot(profile), "C_text")[[1]][[2]], "peak of 10.0 MiB, in backward of module b")
  expect_length(drawn(plot(profile, type = "modules"), "C_polygon"), 0)
  expect_length(drawn(plot(profile[1, ]), "C_polygon"), 0)
  expect_input_error(plot(profile[1, ], type = "timeline"), "has no timeline")
  expect_input_error(plot(profile, type = "timeline", n = 3), "not for the timeline")
  expect_input_error(plot(profile, type = "pie"), "`type` must be")
})
