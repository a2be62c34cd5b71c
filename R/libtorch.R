# Finds LibTorch on disk without loading it. configure reads this file too, so it uses base R only.

library_file <- function(home, name) {
  candidates <- file.path(home, "lib", c(paste0("lib", name, c(".so", ".dylib")), paste0(name, ".dll")))
  candidates[file.exists(candidates)][1]
}

has_library <- function(home, name) {
  !is.na(library_file(home, name))
}

# The folder of R torch's own LibTorch, or NULL until install_torch() has run. This looks where
# torch::torch_install_path() does, as loading torch to ask would offer a download.
torch_runtime_home <- function() {
  home <- Sys.getenv("TORCH_HOME")
  if (!nzchar(home)) {
    home <- system.file(package = "torch")
  }
  if (nzchar(home) && has_library(home, "lantern") && has_library(home, "torch")) {
    normalizePath(home)
  }
}

# The value of a #define in one of LibTorch's headers, or NA.
header_macro <- function(home, headers, macro) {
  paths <- file.path(home, "include", headers)
  lines <- unlist(lapply(paths[file.exists(paths)], readLines, warn = FALSE))
  pattern <- paste0("^#define ", macro, " +")
  sub(pattern, "", grep(pattern, lines, value = TRUE))[1]
}

libtorch_version <- function(home) {
  headers <- c("torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h")
  parts <- vapply(
    paste0("TORCH_VERSION_", c("MAJOR", "MINOR", "PATCH")),
    function(macro) header_macro(home, headers, macro),
    ""
  )
  if (anyNA(parts)) NA_character_ else paste(parts, collapse = ".")
}

# Changes whenever native code built against `home` could stop being safe to load.
libtorch_fingerprint <- function(home) {
  sizes <- file.size(vapply(c("c10", "torch_cpu"), library_file, "", home = home))
  paste(c(libtorch_version(home), sprintf("%.0f", sizes)), collapse = "/")
}
