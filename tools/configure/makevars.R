# Sorts the sources by the library that they go into, and writes src/Makevars.
#
# The portable library is the shared sources and lantern's. That of the full and standalone builds
# is the shared sources and LibTorch's. Whatever these two patterns do not match is shared.

lantern_sources <- "^lantern/(?!library[.]|counters/)|^bind_lantern[.]"
libtorch_sources <- "^libtorch/|/cuda/|/no_cuda[.]|^(bind_convlstm|bind_train|convert)[.]"

# A folder named cuda is compiled only with CUDA, and the no_cuda.cpp beside it only without.
wanted_sources <- function(sources, cuda) {
  with_cuda <- ifelse(grepl("/memory/", sources), cuda$allocator, cuda$kernels)
  sources[ifelse(with_cuda, !grepl("/no_cuda[.]", sources), !grepl("/cuda/", sources))]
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

object_files <- function(sources) {
  sub("[.](cpp|cu)$", ".o", sources)
}

write_makevars <- function(build, cuda, fingerprint) {
  sources <- wanted_sources(list.files("src", "[.](cpp|cu)$", recursive = TRUE), cuda)
  sources <- sources[!startsWith(sources, "generated/")]
  lantern <- grep(lantern_sources, sources, value = TRUE, perl = TRUE)
  libtorch <- grep(libtorch_sources, sources, value = TRUE)
  linked <- build$kind != "portable"
  windows <- .Platform$OS.type == "windows"
  system_libs <- c("-pthread", if (Sys.info()[["sysname"]] == "Linux") "-ldl")
  values <- list(
    HOST = if (linked) "LIBTORCH" else "LANTERN",
    SHARED_OBJECTS = object_files(setdiff(sources, c(lantern, libtorch))),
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
    SYSTEM_LIBS = system_libs,
    NVCC = cuda$nvcc
  )
  lines <- readLines("src/Makevars.in")
  for (name in names(values)) {
    at <- regexpr(paste0("@", name, "@"), lines, fixed = TRUE)
    regmatches(lines, at) <- make_text(values[[name]])
  }
  # The fingerprint makes a new LibTorch in the old place rebuild everything.
  write_if_changed(c(lines, paste("#", fingerprint)), "src/Makevars")
}
