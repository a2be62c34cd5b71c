tagged_loop <- function() {
  for (epoch in 1:2) {
    mem_step(length = epoch / 3, ok = TRUE, note = "{stop('run')} \u00e9")
    mem_step(note = "", length = NA)
    mem_epoch(loss = 1 / epoch)
  }
}

expect_log_message <- function(code, pattern) {
  testthat::expect_message(code, gsub(" ", "\\\\s+", pattern), class = "torchmem_message_log")
}

# Runs `code` in a process that then kills itself, and returns the path of its log.
killed_log <- function(code, frame = parent.frame()) {
  path <- withr::local_tempfile(.local_envir = frame)
  script <- bquote({
    library(torchmem)
    mem_manage(device = "cpu", log = .(path))
    .(substitute(code))
    tools::pskill(Sys.getpid(), tools::SIGKILL)
  })
  testthat::expect_error(do.call(in_new_session, list(script)), "crashed or was killed")
  path
}

test_that("a file gives the report of the running log, while it is written and afterwards", {
  path <- withr::local_tempfile()
  with_mem_manage(log = path, {
    tagged_loop()
    expect_output(print(mem_report(path)), "still being written")
  })
  for (by in c("epoch", "step")) {
    expect_equal(c(mem_report(path, by)), c(mem_report(by = by)), tolerance = 1e-5)
  }
  expect_equal(mem_diagnose(mem_report(path))$cause, "healthy")
})

test_that("options for printing numbers do not change the file", {
  path <- withr::local_tempfile()
  withr::local_options(scipen = -5, OutDec = ",")
  with_mem_manage(tagged_loop(), log = path)
  for (by in c("epoch", "step")) {
    expect_equal(c(expect_no_warning(mem_report(path, by))), c(mem_report(by = by)), tolerance = 1e-5)
  }
})

test_that("a file that is opened late has what came before, and a reset starts it again", {
  path <- withr::local_tempfile()
  local_mem_manage()
  tagged_loop()
  local_mem_manage(log = path)
  expect_equal(mem_report(path)$loss, c(1, 0.5))
  expect_equal(mem_report(path, "step")$length[1:4], c(1, NA, 2, NA) / 3)
  mem_report(reset = TRUE)
  mem_epoch(loss = 7)
  expect_equal(mem_report(path)$loss, 7)
})

test_that("an inner scope keeps the file or has its own, and the file stays where it was opened", {
  folder <- withr::local_tempdir()
  withr::with_dir(folder, mem_manage(log = "outer"))
  with_mem_manage(mem_epoch())
  with_mem_manage(mem_epoch(), log = file.path(folder, "inner"))
  mem_epoch()
  mem_unmanage()
  mem_epoch()
  expect_equal(list.files(folder), c("inner", "outer"))
  expect_equal(mem_report(file.path(folder, "inner"))$epoch, 1:2)
  expect_equal(mem_report(file.path(folder, "outer"))$epoch, 1:3)
})

test_that("odd text stays within its cell", {
  path <- withr::local_tempfile()
  with_mem_manage(mem_step(`a\tb` = "c\nend\n", long = strrep("x", 1e5), bad = "\xff"), log = path)
  steps <- mem_report(path, "step")
  expect_equal(c(steps$`a b`, steps$long, steps$bad), c("c end ", strrep("x", 200), "<ff>"))
})

test_that("a path that cannot be taken gets a message, and the loop runs", {
  folder <- withr::local_tempdir()
  other <- file.path(folder, "{notes}.txt")
  for (content in c("my notes", "torchmem-log\t2")) {
    writeLines(content, other)
    expect_log_message(with_mem_manage(mem_epoch(), log = other), "\\{notes\\}.txt.*left as it is")
    expect_equal(readLines(other), content)
  }
  expect_log_message(with_mem_manage(mem_epoch(), log = folder), "not being written")
  expect_log_message(with_mem_manage(mem_epoch(), log = file.path(folder, "no", "log")), "not being written")
  expect_equal(mem_report()$epoch, 1)
  expect_equal(list.files(folder), "{notes}.txt")
  for (bad in list(TRUE, NA_character_, "", c("a", "b"))) {
    expect_input_error(mem_manage(log = bad), "must be the path of a file")
  }
  expect_false(the$managing)
})

test_that("a closed log is replaced, and one that was cut short is kept", {
  path <- file.path(withr::local_tempdir(), "log")
  with_mem_manage(mem_epoch(run = 1), log = path)
  expect_no_message(with_mem_manage(mem_epoch(run = 2), log = path))
  writeLines(utils::head(readLines(path), -1), path)
  writeLines("my notes", paste0(path, ".previous"))
  expect_log_message(with_mem_manage(NULL, log = path), "cannot be moved")
  unlink(paste0(path, ".previous"))
  expect_log_message(with_mem_manage(mem_epoch(run = 3), log = path), "log.previous")
  expect_equal(c(mem_report(paste0(path, ".previous"))$run, mem_report(path)$run), c(2, 3))
})

test_that("a forked child says that it does not write, and cannot take its parent's file", {
  skip_on_os("windows")
  skip_if_not_installed("parallel")
  path <- withr::local_tempfile()
  with_mem_manage(log = path, {
    child <- parallel::mcparallel(capture_messages({
      mem_epoch(who = "child")
      mem_manage(log = path)
    }))
    said <- gsub("\\s+", " ", parallel::mccollect(child)[[1]])
    mem_epoch(who = "parent")
  })
  expect_match(said[[1]], "is a fork")
  expect_match(said[[2]], "still writing it")
  expect_equal(mem_report(path)$who, "parent")
})

test_that("R closes the log as it exits", {
  skip_on_cran()
  path <- withr::local_tempfile()
  do.call(in_new_session, list(bquote(torchmem::mem_manage(log = .(path)))))
  expect_true(read_log(path)$is_closed)
})

test_that("a process that is killed in its first step leaves what it held", {
  skip_on_cran()
  skip_on_os("windows")
  path <- killed_log({
    held <- rep(1, 2^25)
    gc()
  })
  report <- mem_report(path, "step")
  expect_equal(report$step, 1)
  expect_gt(attr(report, "about")$ending$resident, 256 * mib)
  expect_match(mem_diagnose(report)$evidence, "breaks off in step 1,", all = FALSE)
  withr::local_pdf(NULL)
  expect_identical(plot(report), report)
})

test_that("a process that is killed leaves the size of its last tensors", {
  skip_on_cran()
  skip_on_os("windows")
  skip_unless_full()
  path <- killed_log(held <- lapply(c(10, 20), function(size) torch::torch_empty(size * 2^18)))
  ending <- attr(mem_report(path), "about")$ending
  # The last one is a request, unless one of R's collections has written a later row.
  expect_equal((ending$allocated + ending$requested) / mib, 30, tolerance = 0.01)
})

test_that("a refusal is in the file at once", {
  skip_unless_full()
  path <- withr::local_tempfile()
  held <- new_mib(100)
  local_mem_manage(live_bytes() + 20 * mib, "cpu", log = path)
  expect_error(new_mib(50), "out of memory")
  expect_equal(as.double(mem_report(path, "step")$refused), 50 * mib)
  expect_equal(mem_diagnose(mem_report(path))$cause, "full")
})

test_that("luz writes the log of a fit", {
  skip_without_torch()
  skip_if_not_installed("luz")
  path <- withr::local_tempfile()
  model <- luz::setup(torch::nn_linear, loss = torch::nnf_mse_loss, optimizer = torch::optim_sgd)
  model <- luz::set_opt_hparams(luz::set_hparams(model, in_features = 2, out_features = 1), lr = 0.1)
  data <- list(torch::torch_randn(32, 2), torch::torch_randn(32, 1))
  luz::fit(model, data, epochs = 2, callbacks = list(luz_callback_memory(log = path)), verbose = FALSE)
  expect_equal(mem_report(path)$steps, c(1, 1))
  expect_true(read_log(path)$is_closed)
})
