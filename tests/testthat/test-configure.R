# tools/dev/install.sh tests whole installs.
configure_tools <- function() {
  folder <- test_path("..", "..", "tools", "configure")
  skip_if_not(dir.exists(folder), "the configure scripts are not installed")
  tools <- new.env()
  lapply(file.path(folder, c("compiler.R", "makevars.R", "units.R")), sys.source, tools)
  tools
}

test_that("paths are quoted for make, and lines end in LF", {
  tools <- configure_tools()
  expect_equal(tools$make_text(c("-L/a b/$c", "-lc10")), "'-L/a b/$$c' -lc10")
  path <- withr::local_tempfile()
  tools$write_if_changed(c("a", "b"), path)
  expect_identical(readBin(path, "raw", 9), charToRaw("a\nb\n"))
})

test_that("a feature that is left out has its sources replaced", {
  tools <- configure_tools()
  sources <- c("libtorch/memory/cuda/a.cpp", "libtorch/graph/b.cpp", "libtorch/memory/no_cuda.cpp", "libtorch/c.cpp")
  expect_equal(tools$with_features(sources, list(graphs = TRUE, allocator = TRUE)), sources[-3])
  expect_equal(
    tools$with_features(sources, list(graphs = FALSE, allocator = FALSE)),
    c(sources[3:4], "lantern/inspector.cpp")
  )
})

test_that("sources share a unit, unless they define a macro or belong to a feature", {
  tools <- configure_tools()
  withr::local_dir(withr::local_tempdir())
  sources <- c("core/a.cpp", "core/b/c.cpp", "core/macro.cpp", "libtorch/graph/d.cpp", "libtorch/memory/cuda/e.cpp")
  for (path in file.path("src", sources)) {
    dir.create(dirname(path), recursive = TRUE, showWarnings = FALSE)
    writeLines(if (grepl("macro", path)) "#define LANES 8" else "int value;", path)
  }
  files <- tools$unify(sources)
  expect_equal(files, c("generated/UnifiedSource_core.cpp", sources[3:5]))
  included <- sub('^#include "(.*)".*', "\\1", readLines(file.path("src", files[[1]]))[-1])
  expect_equal(included, sources[1:2])
})

test_that("a toolchain that cannot work is named in one line", {
  tools <- configure_tools()
  skip_on_os("windows")
  # R's own compiler, but for the commands and sources that have `word` in them.
  obstacle_refusing <- function(word, platform) {
    refusal <- sprintf('echo "$@" | cat - probe.cpp | grep -q -e %s || exec "$@"; exit 1', word)
    script <- withr::local_tempfile(lines = refusal)
    makevars <- withr::local_tempfile(lines = paste("CXX17 := sh", script, "$(CXX17)"))
    withr::with_envvar(c(R_MAKEVARS_USER = makevars), tools$toolchain_obstacle(platform))
  }
  expect_null(obstacle_refusing("nothing", R.version$platform))
  expect_match(obstacle_refusing("unaligned-vector-move", "x86_64-w64-mingw32"), "binutils 2.38")
  expect_match(obstacle_refusing("avx512f", R.version$platform), "does not know AVX-512")
  expect_match(obstacle_refusing("filesystem", R.version$platform), "no working C\\+\\+17 compiler")
})
