# Sorts the sources by the library that they go into, and writes src/Makevars.
#
# The portable library is the shared sources and lantern's. That of the full and standalone builds
# is the shared sources and LibTorch's. Whatever these two patterns do not match is shared.

lantern_sources <- "^lantern/(?!library[.]|counters/)"
libtorch_sources <- "^libtorch/"

# The features that a build on LibTorch can do without: their sources, and the one that takes their place.
optional_sources <- list(
  graphs = list(own = "^libtorch/graph/|/saved_fields[.]cpp$", instead = "lantern/inspector.cpp"),
  allocator = list(own = "^libtorch/memory/cuda/", instead = "libtorch/memory/no_cuda.cpp")
)

# LibTorch's `sources`, for a build whose features are TRUE or FALSE.
with_features <- function(sources, build) {
  for (name in names(optional_sources)) {
    feature <- optional_sources[[name]]
    sources <- if (build[[name]]) {
      setdiff(sources, feature$instead)
    } else {
      union(grep(feature$own, sources, value = TRUE, invert = TRUE), feature$instead)
    }
  }
  sources
}

# Both libraries register every binding, so each needs a stand-in for those that only the other has.
stand_ins <- function(sources) {
  lines <- unlist(lapply(file.path("src", grep("/bind_", sources, value = TRUE)), readLines))
  defined <- sub(
    "^[^(]*\\b(native_\\w+)\\(.*",
    "\\1",
    grep("^\\w[^(]*\\bnative_\\w+\\(", lines, value = TRUE)
  )
  glue <- readLines("src/exports.cpp")
  declarations <- glue[which(glue %in% paste("//", defined)) + 1]
  sub(";$", ' { throw std::logic_error("This build of torchmem lacks that routine."); }', declarations)
}

# Writes the stand-ins for the bindings among `sources`, and returns the name of that file.
write_stand_ins <- function(sources, host) {
  name <- paste0("generated/no_", host, ".cpp")
  write_if_changed(
    c("// Written by configure.", "#include <Rcpp.h>", stand_ins(sources)),
    file.path("src", name)
  )
  name
}

# Writes the text of the headers that NVRTC compiles into a source file, and returns its name.
# tools/cmake/kernel-headers.cmake does the same for CMake.
write_kernel_headers <- function() {
  headers <- sub("^src/", "", list.files(paste0("src/core/kernels/", c("cells", "cuda")), "[.]h$", full.names = TRUE))
  entry <- function(header) {
    c(sprintf('{"%s", R"header(', header), readLines(file.path("src", header)), ')header"},')
  }
  name <- "generated/kernel_headers.cpp"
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

# The files to compile for each library.
sort_sources <- function(build) {
  sources <- list.files("src", "[.]cpp$", recursive = TRUE)
  sources <- sources[!startsWith(sources, "generated/")]
  lantern <- grep(lantern_sources, sources, value = TRUE, perl = TRUE)
  libtorch <- grep(libtorch_sources, sources, value = TRUE)
  libraries <- list(
    shared = c(setdiff(sources, c(lantern, libtorch)), write_kernel_headers()),
    lantern = c(lantern, write_stand_ins(libtorch, "libtorch")),
    libtorch = if (build$kind != "portable") {
      saved_fields <- if (build$graphs) write_saved_fields(build$home)
      with_features(c(libtorch, write_stand_ins(lantern, "lantern"), saved_fields), build)
    }
  )
  lapply(Filter(length, libraries), unify)
}

write_makevars <- function(build, platform = R.version$platform) {
  sources <- sort_sources(build)
  linked <- build$kind != "portable"
  flags <- platform_flags(platform)
  values <- list(
    SHARED_OBJECTS = object_files(sources$shared),
    LANTERN_OBJECTS = object_files(sources$lantern),
    LIBTORCH_OBJECTS = object_files(setdiff(sources$libtorch, sources$lantern)),
    ADAPTER_OBJECTS = object_files(if (linked) sources$libtorch else sources$lantern),
    FALLBACK = if (linked) paste0("fallback/torchmem", .Platform$dynlib.ext),
    CPPFLAGS = build$abi,
    CXXFLAGS = flags$cxxflags,
    LIBTORCH_CPPFLAGS = c(build$cppflags, build$cuda$cppflags),
    LIBTORCH_LIBS = c(build$libs, if (build$allocator) build$cuda$libs),
    SYSTEM_LIBS = flags$libs
  )
  lines <- readLines("src/Makevars.in")
  for (name in names(values)) {
    at <- regexpr(paste0("@", name, "@"), lines, fixed = TRUE)
    regmatches(lines, at) <- make_text(values[[name]])
  }
  write_if_changed(lines, "src/Makevars")
  # Every object depends on this file, so other flags, or a new LibTorch in the old place, rebuild them.
  compiled_with <- c(unlist(values[endsWith(names(values), "FLAGS")], use.names = FALSE), build$fingerprint)
  write_if_changed(c(R.version.string, compiled_with), "src/generated/flags.txt")
}
