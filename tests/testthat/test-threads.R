# The losses of two fits that are large enough for LibTorch to use its threads. It is a call, for new sessions.
fit_losses <- quote(function(seed, ...) {
  set.seed(seed)
  beams <- torchmem::moving_beams(8)
  torchmem::convlstm_fit(beams, hidden_dims = c(16, 1), epochs = 2, device = "cpu", progress = FALSE, ...)$history$loss
})

# LibTorch itself refuses a backward pass in a fork, once a machine with a GPU has run one.
expect_forks_agree <- function(forked, here) {
  if (find_device(NULL)$name == "cpu") {
    expect_equal(forked, here, tolerance = 1e-5)
  } else {
    expect_s3_class(attr(forked[[1]], "condition"), "torchmem_error_torch")
    expect_match(forked[[1]], "fork")
  }
}

test_that("a fit works in a fork of a process that has fitted, with any number of threads", {
  skip_without_fits()
  skip_on_os("windows")
  runs <- rlang::inject(in_new_session({
    losses <- !!fit_losses
    here <- lapply(1:2, losses, threads = 2)
    forked <- lapply(list(NULL, 2), function(threads) {
      suppressWarnings(parallel::mclapply(1:2, losses, threads = threads, mc.cores = 2))
    })
    c(list(here), forked)
  }))
  expect_equal(runs[[1]], withr::with_preserve_seed(lapply(1:2, eval(fit_losses))), tolerance = 1e-5)
  expect_forks_agree(runs[[2]], runs[[1]])
  expect_forks_agree(runs[[3]], runs[[1]])
})

test_that("a fit works in a fork that is the first to load torchmem", {
  skip_without_fits()
  skip_on_os("windows")
  runs <- rlang::inject(in_new_session({
    losses <- !!fit_losses
    if (!!the$build$has_torch) {
      torch::torch_set_num_threads(2)
      torch::torch_ones(1000, 1000, requires_grad = TRUE)$exp()$sum()$backward()
    }
    forked <- suppressWarnings(parallel::mclapply(1:2, losses, threads = 2, mc.cores = 2))
    knows <- parallel::mclapply(1:2, function(i) asNamespace("torchmem")$native_is_forked(), mc.cores = 2)
    list(forked = forked, knows = unlist(knows), here = lapply(1:2, losses))
  }))
  expect_equal(runs$knows, c(TRUE, TRUE))
  if (the$build$has_torch) {
    expect_forks_agree(runs$forked, runs$here)
  } else {
    expect_equal(runs$forked, runs$here, tolerance = 1e-5)
  }
})

test_that("a fork is refused where LibTorch would keep its lost threads, or R torch would drive a GPU", {
  expect_false(native_is_forked())
  local_mocked_bindings(native_is_forked = function() TRUE, torch_threads = function(count = 0) 4)
  expect_error(local_threads(NULL, environment()), "makeCluster", class = "torchmem_error_build")
  local_mocked_bindings(
    the = rlang::env(build = list(linked = FALSE)),
    device_name = function(device, ...) device,
    find_device = function(device, ...) list(name = device),
    local_threads = function(...) 1
  )
  expect_error(local_engine("mps", NULL), "fit on mps", class = "torchmem_error_build")
})

test_that("the kernels take a fit's number of threads, and LibTorch does where it can change back", {
  skip_without_fits()
  before <- torch_threads()
  within_fit <- function() {
    count <- local_threads(before + 1, environment())
    c(count, native_kernel_threads(before + 1), torch_threads()) - before
  }
  expect_equal(within_fit(), c(1, 1, as.numeric(can_resize_torch_threads())))
  local_mocked_bindings(can_resize_torch_threads = function() FALSE)
  expect_equal(within_fit(), c(1, 1, 0))
  expect_equal(c(native_kernel_threads(0), torch_threads()), c(0, before))
})
