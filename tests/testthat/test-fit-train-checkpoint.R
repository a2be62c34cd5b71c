# It has a trial for its epochs, teaching, and several batches in each epoch.
long_fit <- function(checkpoint = NULL, x = wave(40), ...) {
  torchmem::convlstm_fit(
    x,
    horizon = 2,
    hidden_dims = 2,
    learning_rate = 0.3,
    teacher_epochs = 2,
    threads = 1,
    progress = FALSE,
    checkpoint = checkpoint,
    ...
  )
}

outcome <- function(fit) fit[c("weights", "optimizer", "history", "data")]

test_that("a fit that is killed again and again ends as one that never was", {
  skip_without_fits()
  skip_on_os("windows")
  skip_if_not_installed("callr")
  updates <- 0
  rate <- scheduled_rate
  counting <- function(...) {
    updates <<- updates + 1
    rate(...)
  }
  expected <- with_mocked_bindings(withr::with_seed(1, suppressMessages(long_fit())), scheduled_rate = counting)

  path <- withr::local_tempfile()
  job <- function(long_fit, x, path, seed, lifetime, is_writing) {
    die <- function() tools::pskill(Sys.getpid(), tools::SIGKILL)
    utils::assignInNamespace("seconds_between_saves", 0, "torchmem")
    save_run <- asNamespace("torchmem")$save_run
    utils::assignInNamespace("save_run", ns = "torchmem", function(...) {
      if ((lifetime <<- lifetime - 1) == 0) {
        if (is_writing) {
          writeLines("half", paste0(path, ".part"))
        }
        die()
      }
      save_run(...)
    })
    set.seed(seed)
    long_fit(path, x)
  }
  lifetimes <- withr::with_seed(1, sample(updates %/% 4, 3) + updates %/% 5)
  fit <- NULL
  for (attempt in seq_len(20)) {
    arguments <- list(
      rlang::set_env(long_fit, globalenv()),
      wave(40),
      path,
      attempt,
      lifetimes[attempt %% 3 + 1],
      attempt == 2
    )
    fit <- tryCatch(callr::r(job, arguments), callr_error = function(error) NULL)
    if (!is.null(fit)) break
  }
  expect_gt(attempt, 2)
  expect_identical(outcome(fit), outcome(expected))
})

test_that("a fit goes on from each epoch of either run, and a finished one is not trained again", {
  skip_without_fits()
  path <- withr::local_tempfile()
  run <- function(...) suppressMessages(long_fit(..., epochs = 3, quantiles = 0.9))
  expected <- withr::with_seed(1, run())
  train <- train_epoch
  local_mocked_bindings(train_epoch = function(...) if ((left <<- left - 1) < 0) stop("wall time") else train(...))
  withr::local_seed(1)
  for (epoch in 1:5) {
    left <- 1
    expect_error(run(path), "wall time")
  }
  left <- 1
  expect_identical(outcome(run(path)), outcome(expected))
  expect_identical(outcome(run(path)), outcome(expected))
})

test_that("a checkpoint of other data or settings is refused, and kept", {
  skip_without_fits()
  path <- withr::local_tempfile()
  run <- function(..., epochs = 1) suppressMessages(long_fit(..., epochs = epochs))
  run(path)
  before <- tools::md5sum(path)
  expect_input_error(run(path, replace(wave(40), 40, 0.123)), "with other `x`")
  expect_input_error(run(path, epochs = 2, clip = 1), "with other `epochs` and `clip`")
  expect_input_error(run(path, weights = matrix(1:40, 5)), "with other `weights`")
  expect_identical(tools::md5sum(path), before)

  writeLines("my notes", path)
  expect_input_error(run(path), "is not a checkpoint")
  expect_identical(readLines(path), "my notes")
  expect_input_error(run(file.path(path, "inside")), "folder that exists")
})
