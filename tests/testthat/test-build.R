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
  expect_match(native_obstacle(full, NULL, "0.17.0"), "is gone")
  expect_match(native_obstacle(standalone, home, "0.17.0"), "cannot hold two")
})

test_that("a stale build runs on plain torch, with a hint", {
  skip_unless_full()
  library <- withr::local_tempdir()
  file.copy(system.file(package = "torchmem"), library, recursive = TRUE)
  record <- file.path(library, "torchmem", "build.dcf")
  writeLines(sub("^Fingerprint: .*", "Fingerprint: 2.6.0", readLines(record)), record)
  result <- in_new_session(libpath = c(library, .libPaths()), {
    hint <- utils::capture.output(library(torchmem), type = "message")
    list(
      hint,
      torchmem_sitrep()$build,
      nn_convlstm(1, 2, 3)(torch::torch_ones(1, 2, 1, 3, 3))[[1]][[1]]$shape
    )
  })
  expect_match(result[[1]], "Reinstall torchmem", all = FALSE)
  expect_equal(result[-1], list("portable", c(1, 2, 2, 3, 3)))
})

test_that("torch may be loaded, and used, first", {
  skip_unless_full()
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
  expect_equal("portable" %in% report$instruction_sets, the$build$native)
})

test_that("configure quotes paths, and picks CUDA architectures", {
  folder <- test_path("..", "..", "tools", "configure")
  skip_if_not(dir.exists(folder), "the configure scripts are not installed")
  tools <- new.env()
  lapply(file.path(folder, c("compiler.R", "cuda.R")), sys.source, tools)
  expect_equal(tools$make_text(c("-L/a b/$c", "-lc10")), "'-L/a b/$$c' -lc10")
  expect_equal(tools$parse_architectures("8.6+PTX;5.2 12.0"), c(52, 86, 120))
  expect_equal(tools$buildable_architectures(c(50, 75, 120), known = c(75, 80, 90)), c(75, 90))
  expect_equal(
    tools$gencode_flags(c(52, 75))[-1],
    paste0("-gencode=arch=compute_75,code=", c("sm_75", "compute_75"))
  )
})
