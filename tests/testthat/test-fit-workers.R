local_daemons <- function(count = 2, frame = parent.frame()) {
  skip_without_fits()
  skip_on_cran()
  skip_if_not_installed("mirai")
  mirai::daemons(count)
  withr::defer(mirai::daemons(0), envir = frame)
}

on_each_worker <- function(code) {
  unlist(lapply(do.call(mirai::everywhere, list(substitute(code))), function(reply) reply[]))
}

outcome_of <- function(x, ...) {
  fit <- withr::with_seed(1, quiet_fit(x, horizon = 2, hidden_dims = 3, epochs = 2, teacher_epochs = 2, ...))
  list(fit$weights, fit$history, suppressWarnings(convlstm_hindcast(fit, x, from = 25)))
}

test_that("workers give the fit and the hindcasts of one process, from memory and from files", {
  skip_without_fits()
  skip_if_not_installed("terra")
  x <- monthly_raster()
  expected <- outcome_of(x)
  local_daemons()
  local_mocked_bindings(cells_per_task = function(...) 30)
  # The work must not be done here.
  local_mocked_bindings(part_sums = function(...) stop("not shared"))
  expect_equal(outcome_of(x), expected, tolerance = 1e-3)
  local_small_blocks()
  expect_equal(outcome_of(in_file(x)), expected, tolerance = 1e-3, ignore_attr = TRUE)
  expect_true(all(on_each_worker(torchmem::mem_stats("cpu")$peak > 0)))
  expect_null(on_each_worker(asNamespace("torchmem")$the$team$id))
})

test_that("workers that die cost only time", {
  x <- aperm(cloudy_values(), c(3, 1, 2))
  expected <- if (has_fit_engine()) outcome_of(x)
  local_daemons()
  processes <- on_each_worker(Sys.getpid())
  updates <- 0
  rate <- scheduled_rate
  local_mocked_bindings(scheduled_rate = function(...) {
    updates <<- updates + 1
    if (updates %in% c(2, 4)) tools::pskill(processes[[updates / 2]], tools::SIGKILL)
    rate(...)
  })
  told <- capture_messages(outcome <- outcome_of(x))
  expect_match(told, "does that work itself", all = FALSE)
  expect_equal(outcome, expected, tolerance = 1e-3)
})

test_that("an error in a worker is an error here, with its cause", {
  skip_if_not_installed("terra")
  local_daemons(1)
  local_small_blocks()
  x <- in_file(monthly_raster())
  fit <- tiny_fit(monthly_raster(), window = 1, scale = TRUE, hidden_dims = 2)
  on_each_worker(utils::assignInNamespace("unpack_raster", function(...) stop("no such disk"), "torchmem"))
  local_mocked_bindings(cells_per_task = function(...) 30)
  expect_error(predict(fit, x), "no such disk", class = "torchmem_error_worker")
})

test_that("each worker of a machine takes a card of its own", {
  skip_without_card()
  skip_without_native()
  fit_on <- function(device) withr::with_seed(1, tiny_fit(wave(), window = 2, batch_size = 8, device = device))$weights
  expected <- fit_on("cpu")
  withr::local_envvar(TORCHMEM_CARDS = 2)
  local_daemons()
  expect_equal(fit_on("cuda"), expected, tolerance = float_tolerance("cuda"))
  used <- on_each_worker(Filter(
    function(card) torchmem::mem_stats(paste0("cuda:", card))$peak > 0,
    0:1
  ))
  expect_setequal(used, 0:1)
  expect_length(used, 2)
})
