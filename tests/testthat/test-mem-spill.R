spilled_bytes <- function(device = "cpu") sum(as.double(mem_report(by = "step", device = device)$spilled))

# The sizes of this process's open spill files, named by their permissions.
spill_files <- function() {
  links <- list.files("/proc/self/fd", full.names = TRUE)
  files <- file.info(links[grepl("torchmem-.{6} \\(deleted\\)", Sys.readlink(links))])
  stats::setNames(files$size, format(files$mode))
}

test_that("an unchanged model trains past its limit, to the same bits", {
  skip_unless_full()
  for (device in intersect(test_devices, c("cpu", if (the$build$cuda_allocator) "cuda"))) {
    train <- function(...) {
      torch::local_torch_manual_seed(1)
      model <- models$gpt(blocks = 12, width = 32, heads = 2, vocabulary = 50, context = 512)$to(
        device = device
      )
      ids <- torch::torch_randint(1, 50, c(3, 512), dtype = torch::torch_long())$to(device = device)
      optimizer <- torch::optim_adam(model$parameters)
      mem_release()
      local_mem_manage(device = device, ...)
      for (step in 1:2) {
        optimizer$zero_grad()
        model(ids)$square()$mean()$backward()
        optimizer$step()
      }
      lapply(model$parameters, tensor_values)
    }
    expected <- train()
    limit <- live_bytes(device) + 70 * mib
    expect_true(is_out_of_memory(rlang::catch_cnd(train(limit = limit), "error")))
    expect_match(mem_diagnose(mem_report(device = device))$advice, "spill = TRUE", all = FALSE)
    expect_identical(train(limit = limit, spill = TRUE), expected)
    expect_gt(spilled_bytes(device), 40 * mib)
  }
})

test_that("a loop of LSTM cells survives a batch that needs four times the limit", {
  skip_unless_full()
  weight <- torch::torch_randn(64, 256, requires_grad = TRUE)
  gradient <- function() {
    h <- cell <- torch::torch_ones(256, 64)
    for (step in 1:150) {
      gates <- h$mm(weight)$chunk(4, dim = 2)
      cell <- gates[[2]]$sigmoid() * cell + gates[[1]]$sigmoid() * gates[[4]]$tanh()
      h <- gates[[3]]$sigmoid() * cell$tanh()
    }
    tensor_values(torch::autograd_grad(h$sum(), weight)[[1]])
  }
  expected <- gradient()
  local_mem_manage(live_bytes() + 15 * mib, "cpu", spill = TRUE)
  expect_identical(gradient(), expected)
  expect_gt(spilled_bytes(), 3 * 15 * mib)
})

test_that("a fit spills too", {
  skip_without_native()
  fit <- function() {
    withr::local_seed(1)
    tiny_fit(
      wave(31, 32, 32),
      window = 30,
      hidden_dims = c(rep(8, 10), 1),
      epochs = 1,
      memory = "store"
    )$weights
  }
  expected <- fit()
  limit <- live_bytes() + 25 * mib
  expect_error(with_mem_manage(fit(), limit, "cpu"), class = "torchmem_error_memory")
  expect_identical(with_mem_manage(fit(), limit, "cpu", spill = TRUE), expected)
})

test_that("the file is private, has no name, and goes when spilling ends", {
  skip_without_native()
  skip_if_not(dir.exists("/proc/self/fd"), "this system does not list open files")
  folder <- withr::local_tempdir("a {folder} ")
  gc()
  expect_error(
    with_mem_manage(device = "cpu", spill = folder, {
      expect_named(spill_files(), "600")
      expect_length(list.files(folder, all.files = TRUE, no.. = TRUE), 0)
      with_mem_manage(expect_length(spill_files(), 1))
      with_mem_manage(expect_length(spill_files(), 0), spill = FALSE)
      expect_length(spill_files(), 1)
      stop("inside")
    }),
    "inside"
  )
  expect_length(spill_files(), 0)
})

test_that("the cap is named in the error and by the diagnosis, and gc() empties the file", {
  skip_unless_full()
  skip_if_not(dir.exists("/proc/self/fd"), "this system does not list open files")
  withr::local_options(torchmem.spill_cap = "10 MiB")
  weight <- torch::torch_ones(mib / 4, requires_grad = TRUE)
  before <- live_bytes()
  log <- withr::local_tempfile()
  local_mem_manage(before + 10 * mib, "cpu", spill = TRUE, log = log)
  text <- tryCatch(Reduce(function(x, i) x$sin(), 1:40, weight), error = conditionMessage)
  expect_match(text, "cap of 10.00 MiB")
  expect_equal(mem_explain(text)$cause, "limit")
  for (found in list(mem_explain(text), mem_diagnose(mem_report(device = "cpu")), mem_diagnose(mem_report(log)))) {
    expect_match(found$evidence, "spilling had stopped.*cap of 10.0 MiB", all = FALSE)
    expect_match(found$advice[[1]], "^Raise the cap")
    expect_no_match(found$advice, "weights")
  }
  expect_equal(live_bytes(), before)
  expect_equal(unname(spill_files()), 0)

  # No cap would have made room for this one.
  held <- new_mib(6)
  expect_no_match(tryCatch(new_mib(6), error = conditionMessage), "cap")
  expect_match(mem_diagnose(mem_report(device = "cpu"))$advice, "^Spilling is on, but the weights", all = FALSE)
})

test_that("a spill file that cannot be written is blamed on its disk", {
  skip_unless_full()
  text <- c(
    "torchmem: CPU out of memory. Tried to allocate 1.00 MiB (9.50 MiB already allocated; 10.00 MiB allowed).",
    "Spilling stopped, as the spill file in /scratch could not be written: No space left on device."
  )
  local_mem_manage(live_bytes() + mib, "cpu")
  expect_error(new_mib(2), "out of memory")
  report <- mem_report(device = "cpu")
  attr(report, "about")$steps$spill_stop <- 2
  for (found in list(mem_explain(text), mem_diagnose(report))) {
    expect_match(found$evidence, "full disk", all = FALSE)
    expect_match(found$advice[[1]], "^Free some space")
  }
})

test_that("the advice offers spilling only where it can work", {
  explain <- function(request) {
    sizes <- paste0(request, " (90.00 MiB already allocated; 100.00 MiB allowed).")
    mem_explain(paste("torchmem: CPU out of memory. Tried to allocate", sizes))$advice
  }
  expect_equal(grepl("spill = TRUE", explain("20.00 MiB")[[1]]), the$build$cpu_allocator)
  expect_no_match(explain("200.00 MiB"), "spill = TRUE")
  expect_equal(any(grepl("Spilling cannot help", explain("200.00 MiB"))), the$build$cpu_allocator)
})

test_that("spilling names a device that it cannot serve, unless the CPU alone was meant", {
  skip_without_native()
  warn <- warn_of_sampled_devices
  with_mac <- function(devices) warn(c(devices, list(mps = list(exact = FALSE))))
  local_mocked_bindings(warn_of_sampled_devices = with_mac)
  expect_warning(with_mem_manage(NULL, spill = TRUE), "mps", class = "torchmem_warning_build")
  expect_no_warning(with_mem_manage(NULL, device = "cpu", spill = TRUE), class = "torchmem_warning_build")
})

test_that("a bad `spill` is refused, and changes nothing", {
  for (spill in list(NA, 1, c(TRUE, TRUE), "", NA_character_, file.path(tempdir(), "{absent}"), "\xff")) {
    expect_input_error(mem_manage(spill = spill), "`spill` must be")
  }
  if (the$build$cpu_allocator) {
    withr::with_options(
      list(torchmem.spill_cap = "lots"),
      expect_input_error(mem_manage(device = "cpu", spill = TRUE), "spill_cap")
    )
    if (dir.exists("/proc")) expect_input_error(mem_manage(device = "cpu", spill = "/proc"), "can write to")
  } else {
    expect_error(mem_manage(spill = TRUE), "mem_microbatch", class = "torchmem_error_build")
  }
  expect_false(mem_stats("cpu")$managed)
})

test_that("a scope keeps its value if the outer spill folder has vanished meanwhile", {
  skip_without_native()
  folder <- withr::local_tempdir()
  suppressWarnings(local_mem_manage(device = "cpu", spill = folder), classes = "torchmem_warning_spill")
  expect_warning(
    value <- with_mem_manage(unlink(folder, recursive = TRUE) + 7, device = "cpu", spill = FALSE),
    "Spilling is now off"
  )
  expect_equal(value, 7)
})
