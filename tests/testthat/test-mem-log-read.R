fixture <- test_path("fixtures", "killed-1.tsv")
fixture_bytes <- readBin(fixture, "raw", 1e6)

read_as_log <- function(content, ...) {
  path <- withr::local_tempfile()
  if (is.raw(content)) {
    writeBin(content, path)
  } else {
    writeLines(content, path)
  }
  mem_report(path, "step", ...)
}

test_that("a log that is cut anywhere gives the steps before the cut", {
  whole <- read_as_log(fixture_bytes)
  step_ends <- cumsum(nchar(readLines(fixture)) + 1)[startsWith(readLines(fixture), "step\t")]
  for (size in withr::with_seed(1, sample(step_ends[[1]]:length(fixture_bytes), 25))) {
    cut <- expect_no_warning(read_as_log(fixture_bytes[seq_len(size)]))
    ended <- seq_len(sum(step_ends <= size))
    expect_equal(cut$peak[ended], whole$peak[ended])
    expect_false(mem_diagnose(cut)$cause == "healthy")
  }
  expect_input_error(read_as_log(fixture_bytes[1:100]), "cut or damaged")
})

test_that("a log reads the same after Windows, a spreadsheet or a crash has been at it", {
  lines <- readLines(fixture)
  copies <- list(
    paste0(lines, "\r"),
    charToRaw(paste0(lines, "\r", collapse = "")),
    c(paste0(lines, "\t\t"), ""),
    c(as.raw(c(0xef, 0xbb, 0xbf)), fixture_bytes),
    c(fixture_bytes, raw(512)),
    c(lines, "columns\tlater\tsize", "later\t1")
  )
  for (copy in copies) {
    expect_equal(c(expect_no_warning(read_as_log(copy))), c(read_as_log(lines)))
  }
})

test_that("damaged rows are left out, with a warning that says where", {
  lines <- readLines(fixture)
  at <- grep("^step\t", lines)[2:4]
  lines[at] <- c("step\tcpu\t2", sub("\t1\t", "\tx\t", lines[at[[2]]]), "{stop()}")
  expect_warning(report <- read_as_log(lines), paste0("(?s)3 damaged.*line\\s+", at[[1]]), perl = TRUE)
  expect_equal(report$step, c(1, 5:25))
})

test_that("steps from before the oldest epoch that was kept have none", {
  lines <- readLines(fixture)
  expect_equal(read_as_log(lines[!startsWith(lines, "epoch\tcpu\t1\t")])$epoch[8:9], c(NA, 2))
})

test_that("what is not a log of a known version is refused", {
  expect_input_error(mem_report("{no such}.log"), "\\{no such\\}.log.* no file there")
  expect_input_error(mem_report(tempdir()), "no file there")
  expect_input_error(read_as_log(raw()), "it is empty")
  expect_input_error(read_as_log("a,b"), "its first line")
  expect_input_error(read_as_log(as.raw(0:255)), "its first line")
  expect_input_error(read_as_log(raw(10)), "its first line")
  expect_input_error(read_as_log("torchmem-log\t2"), "version 2, and this torchmem reads up to version 1")
  expect_input_error(read_as_log(rep(readLines(fixture), 2)), "exactly one run")
  expect_input_error(read_as_log(fixture_bytes, device = "cuda"), "must be one in")
  expect_input_error(mem_report(fixture, reset = TRUE), "cannot be used with a file")
})
