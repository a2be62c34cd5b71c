spilled_bytes <- function(device = "cpu") sum(as.double(mem_report(by = "step", device = device)$spilled))

# The sizes of this process's open spill files, named by their permissions.
spill_files <- function() {
  links <- list.files("/proc/self/fd", full.names = TRUE)
  files <- file.info(links[grepl("torchmem-.{6} \\(deleted\\)", Sys.readlink(links))])
  stats::setNames(files$size, format(files$mode))
}

spilling_devices <- function() intersect(test_devices, c("cpu", if (the$build$cuda_allocator) "cuda"))

# Until `frame` exits, `device` has this many MiB for all that is made from now on.
local_room <- function(room, device = "cpu", frame = parent.frame()) {
  mem_release()
  local_mem_manage(as.double(mem_stats(device)$reserved) + room * mib, device, spill = TRUE, .env = frame)
}

# Eight weights of 1 MiB.
heavy_model <- function(device = "cpu") {
  layers <- replicate(8, list(torch::nn_linear(512, 512), torch::nn_tanh()))
  do.call(torch::nn_sequential, c(layers))$to(device = device)
}

test_that("an unchanged model trains in less than its weights, to the same bits", {
  skip_unless_full()
  cases <- list(
    list(optimizer = torch::optim_adamw, wrap = identity),
    list(optimizer = torch::optim_ignite_adamw, wrap = nn_checkpoint)
  )
  for (device in spilling_devices()) {
    for (case in cases) {
      train <- function(room = NULL) {
        torch::local_torch_manual_seed(1)
        if (!is.null(room)) local_room(room, device)
        model <- models$gpt(blocks = 6, width = 256, vocabulary = 50, context = 64, wrap = case$wrap)
        optimizer <- case$optimizer(model$to(device = device)$parameters)
        for (batch in 1:4) {
          ids <- torch::torch_randint(1, 50, c(2, 16 * batch), dtype = torch::torch_long())$to(device = device)
          models$next_token_loss(model(ids), ids)$backward()
          if (batch %% 2 == 0) {
            torch::nn_utils_clip_grad_norm_(model$parameters, 1)
            optimizer$step()
            optimizer$zero_grad()
          }
        }
        lapply(model$parameters, tensor_values)
      }
      expect_identical(train(room = 12), train())
      moved <- colSums(mem_report(by = "step", device = device)[names(spilled_kinds)])
      expect_true(all(moved[1:3] > 18 * mib))
    }
  }
})

test_that("a model that was made before spilling began can leave at once", {
  skip_unless_full()
  for (device in spilling_devices()) {
    model <- heavy_model(device)
    x <- torch::torch_rand(4, 512, device = device)
    expected <- tensor_values(torch::with_no_grad(model(x)))
    local({
      local_room(-4, device)
      expect_identical(tensor_values(torch::with_no_grad(model(x + 0))), expected)
      # A card has served that from its cache.
      more <- replicate(2, new_mib(1, device = device))
      expect_lte(mem_stats(device)$allocated, mem_stats(device)$limit)
    })
  }
})

test_that("a tensor that is out can be read, printed, saved and traced, also beside a dataloader's workers", {
  skip_unless_full()
  for (device in spilling_devices()) {
    local({
      local_room(32, device)
      model <- heavy_model(device)
      x <- torch::torch_rand(4, 512, device = device)
      weight <- model$parameters[[1]]
      values <- tensor_values(weight)
      output <- tensor_values(model(x))
      when_out <- function(code) {
        native_spill_all(find_device(device)$name)
        expect_gte(native_stats(find_device(device)$name)[["outside"]], 8 * mib)
        code
      }
      expect_identical(when_out(tensor_values(weight)), values)
      expect_output(when_out(print(weight)), "512,512")
      file <- withr::local_tempfile()
      when_out(torch::torch_save(model, file))
      expect_identical(tensor_values(torch::torch_load(file, device)(x)), output)
      traced <- when_out(torch::jit_trace(model, x))
      for (call in 1:3) {
        expect_equal(when_out(tensor_values(traced(x))), output)
      }
      rows <- torch::dataset(
        initialize = function() NULL,
        .getitem = function(i) torch::torch_ones(512),
        .length = function() 2
      )
      batches <- when_out(torch::dataloader_make_iter(torch::dataloader(rows(), 2, num_workers = 1)))
      batch <- torch::dataloader_next(batches)$to(device = device)
      expect_identical(when_out(tensor_values(model(batch))), tensor_values(model(torch::torch_ones_like(batch))))
    })
  }
})

test_that("sparse gradients are the same", {
  skip_unless_full()
  gradient <- function(between) {
    torch::local_torch_manual_seed(1)
    table <- torch::nn_embedding(1000, 64, sparse = TRUE)
    table(torch::torch_arange(1, 900, dtype = torch::torch_long()))$square()$sum()$backward()
    between
    tensor_values(table$weight$grad$to_dense())
  }
  expected <- gradient(NULL)
  local_room(4)
  expect_identical(gradient(native_spill_all("cpu")), expected)
})

test_that("luz trains a model that does not fit", {
  skip_unless_full()
  skip_if_not_installed("luz")
  network <- torch::nn_module(initialize = function() self$body <- heavy_model(), forward = function(x) self$body(x))
  fit <- function(...) {
    torch::local_torch_manual_seed(1)
    data <- torch::dataloader(torch::tensor_dataset(torch::torch_rand(8, 512), torch::torch_rand(8, 512)), 4)
    module <- luz::setup(network, torch::nn_mse_loss(), torch::optim_adam)
    cpu <- luz::accelerator(cpu = TRUE)
    luz::fit(module, data, epochs = 2, callbacks = list(...), accelerator = cpu, verbose = FALSE)
  }
  expected <- lapply(fit()$model$parameters, tensor_values)
  fitted <- fit(luz_callback_memory(live_bytes() + 6 * mib, "cpu", spill = TRUE))
  expect_identical(lapply(fitted$model$parameters, tensor_values), expected)
  expect_output(print(mem_report(fitted)), "optimizer\\s+state")
})

test_that("weights outlast a failed update, which says that some may have changed", {
  skip_unless_full()
  withr::local_options(torchmem.spill_cap = "18 MiB")
  model <- heavy_model()
  before <- lapply(model$parameters, tensor_values)
  optimizer <- torch::optim_adam(model$parameters)
  with_mem_manage(limit = live_bytes() - 3 * mib, device = "cpu", spill = TRUE, {
    model(torch::torch_rand(4, 512))$sum()$backward()
    expect_error(optimizer$step(), "(?s)its cap.*some weights may have changed", perl = TRUE)
  })
  changes <- mapply(function(weight, old) max(abs(tensor_values(weight) - old)), model$parameters, before)
  expect_true(changes[[1]] > 0 && changes[[16]] == 0 && all(changes < 0.002))
  expect_length(spill_files(), 0)
})

test_that("spilling stays on while its tensors have no room, and says so", {
  skip_unless_full()
  local_room(4)
  model <- heavy_model()
  expect_message(
    mem_manage(mem_stats("cpu")$limit, "cpu"),
    "Spilling stays on",
    class = "torchmem_message_spill"
  )
  expect_true(is.finite(model(torch::torch_rand(4, 512))$sum()$item()))
  expect_no_message(mem_unmanage())
  expect_equal(native_stats("cpu")[["outside"]], 0)
})

test_that("a loop that spills is healthy and is told to accumulate, and a leak still shows", {
  skip_unless_full()
  diagnose <- function(keep) {
    local_room(8)
    model <- heavy_model()
    optimizer <- torch::optim_ignite_adam(model$parameters)
    kept <- list()
    for (step in 1:20) {
      optimizer$zero_grad()
      model(torch::torch_rand(4, 512))$sum()$backward()
      optimizer$step()
      kept[[step]] <- if (keep) new_mib(4)
    }
    mem_diagnose(mem_report(device = "cpu"))
  }
  found <- diagnose(keep = FALSE)
  expect_equal(found$cause, "healthy")
  expect_match(found$evidence, "moved out .* of weights, .* of gradients.* of optimizer state", all = FALSE)
  expect_match(found$advice, "^Accumulate")
  expect_equal(diagnose(keep = TRUE)$cause, "leak")
})

test_that("accumulation is advised by the optimizer's share of what moves", {
  steps <- function(optimizer) {
    moved <- data.frame(steps = 1, spilled = 100, written = 50, fetched = 100, spilled_optimizer = optimizer)
    replace(moved, setdiff(spill_columns, names(moved)), 0)
  }
  expect_match(accumulation_advice(steps(40)), "40% of what moves.* 30% less")
  expect_null(accumulation_advice(steps(10)))
  expect_null(accumulation_advice(data.frame(steps = 1, spilled = 100)))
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

test_that("the cap is named in the error and by the diagnosis, and gc() shrinks the file", {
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
  expect_equal(live_bytes() + native_stats("cpu")[["outside"]], before)
  # The weight is still there.
  expect_lte(unname(spill_files()), mib)

  # No cap would have made room for this one.
  held <- new_mib(6)
  expect_no_match(tryCatch(held + 1, error = conditionMessage), "cap")
  expect_match(mem_diagnose(mem_report(device = "cpu"))$advice, "^Spilling is on, but the tensors", all = FALSE)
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
  on_card <- "CUDA out of memory. Tried to allocate 72.00 MiB (GPU 0; 6.00 GiB total capacity; 5.40 GiB already
    allocated; 10.19 MiB free; 5.44 GiB reserved in total by PyTorch)"
  expect_equal(any(grepl("optim_offload", mem_explain(on_card)$advice)), !the$build$cuda_allocator)
  expect_equal(any(grepl("Spilling cannot help", explain("200.00 MiB"))), the$build$cpu_allocator)
})

test_that("spilling names a device that it cannot serve", {
  skip_without_native()
  rlang::local_bindings(has_warned_of_spilling = NULL, .env = the)
  warn <- warn_of_sampled_devices
  with_mac <- function(devices) warn(c(devices, list(mps = list(exact = FALSE))))
  local_mocked_bindings(warn_of_sampled_devices = with_mac)
  expect_warning(with_mem_manage(NULL, spill = TRUE), "mps", class = "torchmem_warning_build")
})

test_that("a build that cannot spill manages all the same, and warns once", {
  skip_unless_portable()
  rlang::local_bindings(has_warned_of_spilling = NULL, .env = the)
  expect_warning(local_mem_manage(spill = TRUE), "optim_offload", class = "torchmem_warning_build")
  expect_true(mem_stats("cpu")$managed)
  expect_no_warning(with_mem_manage(NULL, spill = TRUE))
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
