# Sorts the sources by the library that they go into, and writes src/Makevars.
#
# The portable library is the shared sources and lantern's. That of the full and standalone builds
# is the shared sources and LibTorch's. Whatever these two patterns do not match is shared.

lantern_sources <- "^lantern/(?!library[.]|counters/)|^bind_lantern[.]"
libtorch_sources <- "^libtorch/|^(bind_convlstm|bind_saved|bind_train|convert)[.]"

# LibTorch's folders named cuda are compiled only with CUDA's headers, and a no_cuda.cpp only without.
wanted_sources <- function(sources, cuda) {
  sources[!grepl(if (cuda$allocator) "/no_cuda[.]" else "^libtorch/.*/cuda/", sources)]
}

# Both libraries register every binding, so each needs a stand-in for those that only the other has.
stand_ins <- function(sources) {
  lines <- unlist(lapply(file.path("src", grep("^bind_", sources, value = TRUE)), readLines))
  defined <- sub(
    "^[^(]*\\b(native_\\w+)\\(.*",
    "\\1",
    grep("^\\w[^(]*\\bnative_\\w+\\(", lines, value = TRUE)
  )
  glue <- readLines("src/RcppExports.cpp")
  declarations <- glue[which(glue %in% paste("//", defined)) + 1]
  sub(";$", ' { throw std::logic_error("This build of torchmem lacks that routine."); }', declarations)
}

# Leaves an unchanged file alone, so that make rebuilds nothing.
write_if_changed <- function(lines, path) {
  if (!file.exists(path) || !identical(readLines(path), lines)) {
    writeLines(lines, path)
  }
}

# Writes the stand-ins for the bindings among `sources`, and returns the name of that file.
write_stand_ins <- function(sources, host) {
  name <- paste0("generated/no_", host, ".cpp")
  dir.create("src/generated", showWarnings = FALSE)
  write_if_changed(
    c("// Written by configure.", "#include <Rcpp.h>", stand_ins(sources)),
    file.path("src", name)
  )
  name
}

# Writes the text of the headers that NVRTC compiles into a source file, and returns its name.
# tools/cmake/kernel-headers.cmake does the same for CMake.
write_kernel_headers <- function() {
  headers <- c(
    file.path("core/kernels/cuda", list.files("src/core/kernels/cuda", "[.]h$")),
    "core/kernels/gate_math.h"
  )
  entry <- function(header) {
    c(sprintf('{"%s", R"header(', header), readLines(file.path("src", header)), ')header"},')
  }
  name <- "generated/kernel_headers.cpp"
  dir.create("src/generated", showWarnings = FALSE)
  write_if_changed(
    c(
      "// Written by configure.",
      '#include "core/cuda/compiler.h"',
      "const std::vector<torchmem::cuda::Header>& torchmem::cuda::kernel_headers() {",
      "static const std::vector<Header> headers{",
      unlist(lapply(headers, entry)),
      "};",
      "return headers;",
      "}"
    ),
    file.path("src", name)
  )
  name
}

object_files <- function(sources) {
  sub("[.]cpp$", ".o", sources)
}

write_makevars <- function(build, cuda, fingerprint) {
  sources <- wanted_sources(list.files("src", "[.]cpp$", recursive = TRUE), cuda)
  sources <- sources[!startsWith(sources, "generated/")]
  lantern <- grep(lantern_sources, sources, value = TRUE, perl = TRUE)
  libtorch <- grep(libtorch_sources, sources, value = TRUE)
  linked <- build$kind != "portable"
  windows <- .Platform$OS.type == "windows"
  system_libs <- c("-pthread", if (Sys.info()[["sysname"]] == "Linux") "-ldl")
  values <- list(
    HOST = if (linked) "LIBTORCH" else "LANTERN",
    SHARED_OBJECTS = object_files(c(setdiff(sources, c(lantern, libtorch)), write_kernel_headers())),
    LANTERN_OBJECTS = object_files(c(lantern, write_stand_ins(libtorch, "libtorch"))),
    LIBTORCH_OBJECTS = if (linked) {
      object_files(c(libtorch, write_stand_ins(lantern, "lantern"), write_saved_fields(build$home)))
    },
    FALLBACK = if (linked) paste0("fallback/torchmem", .Platform$dynlib.ext),
    CPPFLAGS = build$abi,
    # MinGW's GCC spills AVX registers with aligned moves, to a stack that it cannot align.
    CXXFLAGS = if (windows && R.version$arch == "x86_64") "-Wa,-muse-unaligned-vector-move",
    LIBTORCH_CPPFLAGS = c(build$cppflags, cuda$cppflags),
    LIBTORCH_LIBS = c(build$libs, cuda$libs),
    SYSTEM_LIBS = system_libs
  )
  lines <- readLines("src/Makevars.in")
  for (name in names(values)) {
    at <- regexpr(paste0("@", name, "@"), lines, fixed = TRUE)
    regmatches(lines, at) <- make_text(values[[name]])
  }
  # The fingerprint makes a new LibTorch in the old place rebuild everything.
  write_if_changed(c(lines, paste("#", fingerprint)), "src/Makevars")
}
