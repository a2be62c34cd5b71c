test_that("the option that pins the path on a GPU is checked, and has a default from the environment", {
  path <- function() new_stack(list(), NULL)$cuda
  withr::local_options(torchmem.cuda = NULL)
  expect_equal(withr::with_envvar(c(TORCHMEM_CUDA_PATH = ""), path()), "auto")
  withr::local_envvar(TORCHMEM_CUDA_PATH = "cudnn")
  expect_equal(path(), "cudnn")
  expect_equal(withr::with_options(list(torchmem.cuda = "fused"), path()), "fused")
  expect_input_error(withr::with_options(list(torchmem.cuda = "fast"), path()), "torchmem.cuda")
})

test_that("NVRTC is looked for with a LibTorch for CUDA, its builtins first", {
  home <- withr::local_tempdir()
  dir.create(file.path(home, "lib"))
  wanted <- c(
    "libnvrtc-builtins.so",
    "libnvrtc-builtins.so.12.8",
    "nvrtc-builtins64_128.dll",
    "libnvrtc-b51b459d.so.12",
    "nvrtc64_120_0.dll"
  )
  others <- c("libnvrtc.alt.so.12", "libcaffe2_nvrtc.so", "libnvrtc_static.a")
  file.create(file.path(home, "lib", c(wanted, others)))
  expect_equal(nvrtc_files(home), character())
  file.create(file.path(home, "lib", "libc10_cuda.so"))
  found <- nvrtc_files(home)
  expect_equal(basename(found[dirname(dirname(found)) == home]), wanted)
})

test_that("cuDNN's folder goes in front of Windows's PATH, once", {
  home <- withr::local_tempdir()
  dir.create(file.path(home, "lib"))
  expect_equal(path_with_cudnn("C:\\bin", home), "C:\\bin")
  file.create(file.path(home, "lib", "c10_cuda.dll"))
  folder <- chartr("/", "\\", file.path(home, "lib"))
  expect_equal(path_with_cudnn("C:\\bin", home), paste0(folder, ";C:\\bin"))
  listed <- paste0("C:\\bin;", toupper(home), "/LIB/")
  expect_equal(path_with_cudnn(listed, home), listed)
})

test_that("the situation report really compiles a kernel", {
  skip_without_card()
  expect_equal(torchmem_sitrep()$cuda_kernels, "a test kernel compiled, with NVRTC 12.8")
  withr::local_envvar(TORCHMEM_CARD_FAULT = "compile run_gates")
  expect_match(torchmem_sitrep()$cuda_kernels, "^none, because NVRTC 12.8 did not compile")
})

test_that("after a trial has killed R, the next session trains without it, and says why", {
  skip_without_card()
  skip_without_fits()
  cache <- withr::local_tempdir()
  session <- function() {
    in_new_session(
      env = c(TORCHMEM_CARD_FAULT = "crash step_backward", TORCHMEM_CUDA_PATH = "", R_USER_CACHE_DIR = cache),
      {
        beams <- torchmem::moving_beams(2)
        warnings <- testthat::capture_warnings(
          fit <- torchmem::convlstm_fit(beams, hidden_dims = 1, epochs = 2, device = "cuda", progress = FALSE)
        )
        list(warnings = warnings, epochs = nrow(fit$history))
      }
    )
  }
  expect_error(session(), class = "callr_status_error")
  later <- session()
  expect_equal(later$epochs, 2)
  expect_match(gsub("\\s+", " ", later$warnings), "a process died .* delete")
  expect_match(readLines(list.files(cache, recursive = TRUE, full.names = TRUE)), "Simulated card.*grid 24x24")
})

test_that("a fit falls back from kernels that fail, warns once, and the report says why", {
  skip_without_card()
  skip_without_fits()
  result <- in_new_session(env = c(TORCHMEM_CARD_FAULT = "compile step_forward", TORCHMEM_CUDA_PATH = ""), {
    library(torchmem)
    fit <- function(device) {
      set.seed(1)
      convlstm_fit(moving_beams(2), hidden_dims = c(2, 1), epochs = 2, device = device, progress = FALSE)
    }
    warnings <- testthat::capture_warnings(on_card <- fit("cuda"))
    options(torchmem.cuda = "fused")
    list(
      warnings = warnings,
      losses = cbind(on_card$history$loss, fit("cpu")$history$loss),
      pinned = rlang::catch_cnd(fit("cuda"), "error"),
      report = torchmem_sitrep()
    )
  })
  expect_length(result$warnings, 1)
  expect_match(cli::ansi_strip(gsub("\\s+", " ", result$warnings)), "a {simulated} fault", fixed = TRUE)
  expect_equal(result$losses[, 1], result$losses[, 2], tolerance = 1e-4)
  expect_s3_class(result$pinned, "torchmem_error_torch")
  expect_false(any(result$report$cuda_layers$fused))
  expect_output(print(result$report), "with NVRTC 12.8.*Layers on a GPU.*did not compile step_forward")
})

test_that("every build runs the fused kernels on the card, in each type and memory mode", {
  skip_without_card()
  skip_without_torch()
  withr::local_options(torchmem.cuda = "auto")
  torch::torch_manual_seed(1)
  model <- nn_convlstm(2, c(4, 3), 3, peephole = TRUE, bidirectional = TRUE)
  x <- torch::torch_randn(3, 9, 2, 5, 13)
  step <- function(device, dtype, memory = "store", around = identity) {
    copy <- model$clone(deep = TRUE)$to(device = device, dtype = dtype)
    copy$memory <- memory
    input <- x$to(device = device, dtype = dtype)$detach()$requires_grad_()
    out <- around(copy(input, lengths = c(4, 9, 7)))
    (out[[1]][[2]]$square()$sum() + out[[2]][[1]][[2]]$sum())$backward()
    c(list(out[[1]][[2]], input$grad), lapply(copy$parameters, function(parameter) parameter$grad))
  }
  expected <- lapply(step("cpu", torch::torch_float64()), tensor_values)
  expect_within <- function(results, tolerance) {
    expect_no_error(report_error(lapply(results, tensor_values), expected, tolerance))
  }
  expect_within(step("cuda", torch::torch_float32()), 1e-4)
  expect_within(expect_no_warning(step("cuda", torch::torch_float32(), "recompute")), 1e-4)
  expect_within(step("cuda", torch::torch_bfloat16()), 1e-1)
  autocast <- function(code) torch::with_autocast(code, device_type = "cuda")
  expect_within(step("cuda", torch::torch_float32(), around = autocast), 2e-2)
  layers <- torchmem_sitrep()$cuda_layers
  expect_equal(layers$fused[grepl("grid 5x13.*lengths", layers$layer)], rep(TRUE, 8))
})

test_that("slower kernels are dropped, and the portable build then says that it cannot recompute", {
  skip_without_card()
  skip_without_torch()
  withr::local_options(torchmem.cuda = "auto", rlib_warning_verbosity = "verbose")
  withr::local_envvar(TORCHMEM_CARD_FAULT = "slow step_forward")
  model <- nn_convlstm(1, 2, 3, memory = "recompute")
  x <- torch::torch_randn(2, 3, 1, 4, 11)
  expected <- model(x)
  warnings <- capture_warnings(actual <- model$to(device = "cuda")(x$to(device = "cuda")))
  expect_equal(tensor_values(actual[[1]][[1]]), tensor_values(expected[[1]][[1]]), tolerance = 1e-5)
  expect_length(warnings, if (the$build$native_stack) 0 else 1)
  layers <- torchmem_sitrep()$cuda_layers
  expect_false(layers$fused[grepl("grid 4x11", layers$layer)])
})

test_that("mem_estimate() follows the path that is pinned", {
  skip_without_card_allocator()
  skip_without_torch()
  model <- nn_convlstm(1, 4, 1, memory = "recompute")$to(device = "cuda")
  x <- torch::torch_rand(8, 6, 1, 48, 48, device = "cuda")
  peaks <- vapply(c("fused", "cudnn"), FUN.VALUE = c(0, 0), function(path) {
    withr::local_options(torchmem.cuda = path)
    estimate <- convlstm_step_model(model, "cuda", TRUE, NULL)(x$shape)[["peak"]]
    last_state_loss(model, x)$backward()
    before <- live_bytes("cuda")
    take_peak <- watch_peak("cuda")
    last_state_loss(model, x)$backward()
    c(estimate, take_peak() - before)
  })
  expect_equal(peaks[1, ], peaks[2, ], tolerance = 0.08)
  expect_lte(peaks[2, "fused"], peaks[2, "cudnn"])
})
