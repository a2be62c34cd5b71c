# Chooses the build, and writes src/Makevars and inst/build.dcf. It never downloads. In order:
#
#   1. portable    if asked for: --portable, or TORCHMEM_BUILD=portable
#   2. full        if R torch has its runtime, in TORCH_HOME or in the torch package's folder
#   3. standalone  if LIBTORCH_HOME names a LibTorch
#   4. portable    otherwise, or if the package does not build against that LibTorch
#
# The full and standalone builds also carry the portable library, to fall back on.
# TORCHMEM_BUILD=full or standalone turns any other outcome into an error. For CUDA, see cuda.R.

source("R/libtorch.R")
source("tools/configure/compiler.R")
source("tools/configure/cuda.R")
source("tools/configure/linked.R")
source("tools/configure/makevars.R")
source("tools/configure/units.R")
source("tools/configure/saved-fields.R")

oldest_libtorch <- "2.6.0"

# `final` says that installing again would not give a better build.
portable <- function(reason, final = FALSE) {
  build <- list(kind = "portable", reason = reason, final = final, graphs = FALSE, allocator = FALSE)
  c(build, list(cuda = list(status = "has torch's own counters, if torch has it")))
}

with_libtorch <- function(kind, home, reason) {
  version <- libtorch_version(home)
  if (is.na(version) || !has_library(home, "torch_cpu")) {
    return(portable(paste("there are no LibTorch headers and libraries in", home)))
  }
  if (package_version(version) < oldest_libtorch) {
    return(portable(paste("LibTorch", version, "is older than", oldest_libtorch)))
  }
  flags <- libtorch_flags(home, after_torch = kind == "full")
  if (is.null(flags)) {
    return(portable(paste("R's C++ compiler cannot link to the LibTorch in", home)))
  }
  build <- c(list(kind = kind, reason = reason, home = home, version = version), flags)
  build$fingerprint <- libtorch_fingerprint(home)
  build$cuda <- choose_allocator(build)
  build$allocator <- build$cuda$allocator
  built <- build_linked(build)
  if (is.null(built)) {
    return(portable(paste("this version of torchmem does not build against LibTorch", version), final = TRUE))
  }
  built
}

choose_build <- function(wanted) {
  runtime <- torch_runtime_home()
  standalone <- Sys.getenv("LIBTORCH_HOME")
  if (.Platform$OS.type == "windows") {
    portable("R's compiler cannot link to LibTorch on Windows", final = TRUE)
  } else if (wanted == "portable") {
    portable("it was asked for", final = TRUE)
  } else if (!is.null(runtime)) {
    with_libtorch("full", runtime, "R torch is installed with its LibTorch")
  } else if (nzchar(standalone)) {
    home <- normalizePath(standalone, mustWork = FALSE)
    with_libtorch("standalone", home, "R torch's runtime is missing, and LIBTORCH_HOME is set")
  } else {
    portable("torch::install_torch() had not been run, and LIBTORCH_HOME was not set")
  }
}

build_record <- function(build) {
  linked <- build$kind != "portable"
  list(
    Kind = build$kind,
    Reason = build$reason,
    Final = isTRUE(build$final),
    Home = if (linked) build$home else "",
    LibTorch = if (linked) build$version else "",
    Fingerprint = if (linked) build$fingerprint else "",
    Torch = format(utils::packageVersion("torch")),
    Graphs = build$graphs,
    Cuda = build$cuda$status,
    CudaAllocator = build$allocator,
    CudaKernels = Sys.getenv("TORCHMEM_CUDA") != "0"
  )
}

main <- function(args) {
  obstacle <- toolchain_obstacle(R.version$platform)
  if (!is.null(obstacle)) {
    stop(obstacle)
  }
  wanted <- if ("--portable" %in% args) "portable" else Sys.getenv("TORCHMEM_BUILD")
  build <- choose_build(wanted)
  if (nzchar(wanted) && wanted != build$kind) {
    stop("TORCHMEM_BUILD is ", wanted, ", but the build would be ", build$kind, ": ", build$reason)
  }
  if (Sys.getenv("TORCHMEM_CUDA") == "1" && !build$allocator) {
    stop("TORCHMEM_CUDA is 1, but CUDA ", build$cuda$status)
  }
  write_makevars(build)
  write.dcf(build_record(build), "inst/build.dcf", keep.white = c("Home", "Reason", "Cuda"))

  message("torchmem: ", build$kind, " build, because ", build$reason)
  if (build$kind != "portable") {
    message("torchmem: LibTorch ", build$version, " in ", build$home)
    if (!build$graphs) {
      message("torchmem: mem_holders() cannot see what graphs have saved, as this LibTorch stores it otherwise")
    }
  }
  message("torchmem: CUDA ", build$cuda$status)
}

tryCatch(main(commandArgs(trailingOnly = TRUE)), error = function(error) {
  message("torchmem: cannot be installed. ", conditionMessage(error))
  quit(status = 1)
})
