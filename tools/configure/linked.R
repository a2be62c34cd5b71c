# Builds the library that links to LibTorch, since nothing less shows that it can be built. Much of it rests on
# headers that LibTorch may change in any release. R's own build then finds the objects up to date.

# Runs make on `goals` as R CMD INSTALL would, and returns whether it succeeded.
make <- function(goals = "all") {
  headers <- vapply(c("Rcpp", "torch"), function(package) system.file("include", package = package), "")
  settings <- c(
    CLINK_CPPFLAGS = paste0("-I", shQuote(headers), collapse = " "),
    TORCHMEM_GOAL = paste(goals, collapse = " ")
  )
  old <- setwd("src")
  on.exit(setwd(old))
  shlib <- c("SHLIB", "-o", paste0("torchmem", .Platform$dynlib.ext), "exports.cpp")
  r_command(shlib, env = paste0(names(settings), "=", shQuote(settings))) == 0
}

feature_compiles <- function(name, build) {
  write_makevars(build)
  make(object_files(grep(optional_sources[[name]]$own, sort_sources(build)$libtorch, value = TRUE)))
}

# `build` without the features that do not compile, or NULL if the rest does not build and load.
build_linked <- function(build) {
  build$graphs <- has_saved_fields(build$home)
  if (build$graphs) {
    build$graphs <- feature_compiles("graphs", build)
  }
  if (build$allocator && !feature_compiles("allocator", build)) {
    build$allocator <- FALSE
    build$cuda$status <- paste(
      "has torch's own counters: torchmem's allocator does not compile against LibTorch",
      build$version
    )
  }
  write_makevars(build)
  library <- paste0("src/torchmem", .Platform$dynlib.ext)
  if (make() && can_load(library, after_torch = build$kind == "full", output = "")) build
}
