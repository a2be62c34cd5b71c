# The diagnosis of a log with `steps` level steps of 100 MiB, and a last row with these sizes in MiB.
diagnose_ending <- function(steps, ..., managed_device = "cpu") {
  columns <- required_columns()
  row <- function(kind, device, step, sizes) {
    cells <- stats::setNames(rep("0", length(columns[[kind]])), columns[[kind]])
    cells[c("device", "step", "steps", "managed", "limit")] <- c(device, step, 1, 1, "Inf")
    log_row(kind, replace(cells, names(sizes), log_key(sizes * mib)))
  }
  last <- unlist(utils::modifyList(
    list(total = 4000, free = 50, resident = 3900, allocated = 3500),
    list(...)
  ))
  path <- withr::local_tempfile()
  rows <- c(
    log_row(log_signature, 1),
    Map(log_row, "columns", names(columns), columns),
    log_row("run", managed_device, "node", 1),
    lapply(
      seq_len(steps),
      row,
      kind = "step",
      device = "cpu",
      sizes = c(peak = 100, kept = 10, allocated = 10)
    ),
    row("now", managed_device, steps + 1, c(total = 8000, free = 8000)),
    row("now", "cpu", steps + 1, last)
  )
  writeLines(unlist(rows), path, sep = "")
  mem_diagnose(mem_report(path))
}

test_that("a kill is put down to what had filled main memory", {
  expect_equal(diagnose_ending(0)$cause, "full")
  expect_equal(diagnose_ending(0, managed_device = "cuda:0")$cause, "full")
  expect_equal(
    diagnose_ending(0, allocated = 100, resident = 500, free = 3400, requested = 3300)$cause,
    "full"
  )
  expect_equal(diagnose_ending(0, requested = 5000)$cause, "oversized_request")
  expect_equal(diagnose_ending(3, allocated = 100)$cause, "resident")
  expect_equal(diagnose_ending(20, allocated = 100, resident = 500)$cause, "other_process")
})

test_that("a last step that was far larger than the rest is a spike", {
  expect_equal(diagnose_ending(20)[c("cause", "step")], list(cause = "spike", step = 21))
})

test_that("a kill with memory to spare is neither healthy nor blamed on memory", {
  for (steps in c(0, 20)) {
    found <- diagnose_ending(steps, allocated = 90, resident = 500, free = 3000)
    expect_equal(found$cause, "unknown")
    expect_match(found$evidence, "held 500 MiB .* 2.93 GiB was free", all = FALSE)
  }
})
