# The files of a LibTorch, as far as finding and recognising one goes.
local_libtorch <- function(minor, frame = parent.frame()) {
  home <- file.path(withr::local_tempdir(.local_envir = frame), "lib torch")
  headers <- file.path(home, "include/torch/csrc/api/include/torch")
  lapply(c(headers, file.path(home, "lib")), dir.create, recursive = TRUE)
  writeLines(
    paste0("#define TORCH_VERSION_", c("MAJOR ", "MINOR ", "PATCH "), c(2, minor, 0)),
    file.path(headers, "version.h")
  )
  file.create(file.path(home, "lib", c("libc10.so", "libtorch_cpu.so")))
  home
}

test_that("native code loads only beside the LibTorch that it was built for", {
  home <- local_libtorch(8)
  full <- list(
    Kind = "full",
    Home = home,
    LibTorch = "2.8.0",
    Torch = "0.17.0",
    Fingerprint = libtorch_fingerprint(home)
  )
  standalone <- replace(full, "Kind", "standalone")
  expect_equal(libtorch_version(home), "2.8.0")
  expect_null(native_obstacle(full, home, "0.17.0"))
  expect_null(native_obstacle(standalone, NULL, "0.18.0"))
  expect_match(native_obstacle(full, local_libtorch(10), "0.17.0"), "has been replaced")
  expect_match(native_obstacle(full, home, "0.18.0"), "now 0.18.0")
  expect_match(native_obstacle(full, home, "0.17.0", wants_portable = TRUE), "TORCHMEM_BUILD")
  expect_match(native_obstacle(full, NULL, "0.17.0"), "is gone")
  expect_match(native_obstacle(standalone, home, "0.17.0"), "cannot hold two")
})

test_that("a stale build runs as the portable one, still fused, with a hint", {
  skip_without_native()
  library <- withr::local_tempdir()
  file.copy(system.file(package = "torchmem"), library, recursive = TRUE)
  record <- file.path(library, "torchmem", "build.dcf")
  writeLines(sub("^Fingerprint: .*", "Fingerprint: 2.6.0", readLines(record)), record)
  result <- in_new_session(libpath = c(library, .libPaths()), {
    hint <- utils::capture.output(library(torchmem), type = "message")
    report <- torchmem_sitrep()
    node <- if (report$torch) nn_convlstm(1, 2, 3)(torch::torch_ones(1, 2, 1, 3, 3))[[1]][[1]]$grad_fn
    list(hint = hint, report = report, node = utils::capture.output(print(node)))
  })
  expect_equal(result$report$build, "portable")
  expect_match(result$report$reason, "has been replaced")
  if (the$build$has_torch) {
    expect_match(result$hint, "Reinstall torchmem", all = FALSE)
    expect_match(result$node, "LanternNode", all = FALSE)
  }
})

test_that("a library that lacks a symbol is refused by name, and the old binding stays", {
  expect_error(native_bind_lantern(getLoadedDLLs()$Rcpp[["path"]]), "runtime lacks \\w+")
  expect_error(native_bind_lantern(tempfile()), "has not loaded")
  expect_gte(native_threads(0L), 1)
})

test_that("unbound, the portable build runs plain operations and says why", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3, memory = "recompute")
  x <- torch::torch_randn(1, 2, 1, 3, 3)
  expected <- model(x)
  unbound <- list(native_stack = FALSE, lantern = FALSE, unbound = "this runtime lacks _lantern_x")
  rlang::local_bindings(build = utils::modifyList(the$build, unbound), .env = the)
  withr::local_options(rlib_warning_verbosity = "verbose")
  expect_match(
    capture_messages(.onAttach()),
    "plain torch operations, because this runtime lacks",
    all = FALSE
  )
  expect_warning(actual <- model(x), "_lantern_x", class = "torchmem_warning_build")
  expect_close(actual, expected)
})

test_that("unloading ends managing, and the package loads again", {
  result <- in_new_session({
    library(torchmem)
    old <- asNamespace("torchmem")$the
    mem_manage(if (old$build$cpu_allocator) "8 MiB", "cpu")
    detach("package:torchmem", unload = TRUE)
    over_the_limit <- if (old$build$has_torch) torch::torch_empty(2^22)
    gc()
    library(torchmem)
    c(old$managing, is.finite(as.double(mem_stats("cpu")$limit)), mem_manage(), mem_unmanage())
  })
  expect_equal(result, c(FALSE, FALSE, FALSE, TRUE))
})

test_that("torch may be loaded, and used, first", {
  skip_without_torch()
  skip_without_native()
  allocated <- in_new_session({
    early <- torch::nn_conv2d(4, 4, 3)(torch::torch_ones(8, 4, 64, 64))
    library(torchmem)
    mem_manage()
    late <- torch::torch_empty(1000)
    rm(early)
    gc()
    as.double(mem_stats("cpu")$allocated)
  })
  expect_equal(allocated, 4000)
})

test_that("the situation report names the build", {
  report <- torchmem_sitrep()
  expect_output(print(report), paste0("Build +", the$build$kind, ", because .*CUDA"))
  expect_true("portable" %in% report$instruction_sets)
})
