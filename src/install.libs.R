# Installs the library as R would, and beside it the portable one that a LibTorch build falls back on.
install <- function(files, folder) {
  dir.create(file.path(R_PACKAGE_DIR, folder), recursive = TRUE, showWarnings = FALSE)
  stopifnot(file.copy(files, file.path(R_PACKAGE_DIR, folder), overwrite = TRUE))
}

name <- paste0(R_PACKAGE_NAME, SHLIB_EXT)
install(c(name, Sys.glob("symbols.rds")), paste0("libs", R_ARCH))
if (read.dcf("../inst/build.dcf", "Kind") != "portable") {
  install(file.path("fallback", name), "fallback")
}
