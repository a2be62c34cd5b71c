# With a LibTorch for CUDA, the allocator wrapper is built wherever CUDA's headers are found. Otherwise
# the install goes on without it. The kernels need nothing here, as NVRTC compiles them at run time.
# TORCHMEM_CUDA=0 leaves both out; TORCHMEM_CUDA=1 demands the allocator.
#
# The headers are the first that suit LibTorch, of CUDA_HOME, CUDA_PATH, the toolkit of an nvcc on the
# PATH, /usr/local/cuda*, /opt/cuda and R torch's cuda12.8 and like packages.

first_match <- function(pattern, text) {
  found <- regmatches(text, regexec(pattern, text))
  c(vapply(found[lengths(found) > 1], `[[`, "", 2), NA)[[1]]
}

# The major version of the CUDA runtime that LibTorch's allocator is linked to.
libtorch_cuda_major <- function(home) {
  path <- library_file(home, "c10_cuda")
  name <- grepRaw("libcudart[-0-9a-f]*[.]so[.][0-9]+", readBin(path, "raw", file.size(path)), value = TRUE)
  first_match("([0-9]+)$", rawToChar(name))
}

# `include` may be several folders.
new_toolkit <- function(include) {
  header <- file.path(include, "cuda_runtime_api.h")
  lines <- unlist(lapply(header[file.exists(header)], readLines, warn = FALSE))
  version <- as.numeric(first_match("^#define CUDART_VERSION +([0-9]+)", as.character(lines)))
  list(
    include = include,
    version = if (is.na(version)) NA else paste0(version %/% 1000, ".", version %% 1000 %/% 10)
  )
}

folder_toolkits <- function() {
  nvcc <- Sys.which("nvcc")
  homes <- c(
    Sys.getenv(c("CUDA_HOME", "CUDA_PATH")),
    if (nzchar(nvcc)) dirname(dirname(nvcc)),
    "/usr/local/cuda",
    rev(Sys.glob("/usr/local/cuda-*")),
    "/opt/cuda"
  )
  lapply(unique(homes[dir.exists(homes)]), function(home) {
    include <- file.path(c(home, Sys.glob(file.path(home, "targets", "*"))), "include")
    new_toolkit(include[file.exists(file.path(include, "cuda_runtime_api.h"))][1])
  })
}

# The headers of their nvcc component are needed too, for crt/.
package_toolkits <- function() {
  packages <- sort(unique(list.files(.libPaths(), "^cuda[0-9]+[.][0-9]+$")), decreasing = TRUE)
  lapply(packages, function(package) {
    tryCatch(
      new_toolkit(vapply(c("runtime", "nvcc"), getExportedValue(package, "include_path"), "", USE.NAMES = FALSE)),
      error = function(error) new_toolkit(NA)
    )
  })
}

without_allocator <- function(...) {
  list(allocator = FALSE, status = paste0(...))
}

# The flags that build against `toolkit`, or NULL if the result would not load.
#
# They name no CUDA runtime, so ours is the one that c10_cuda brings. Naming it would fail in the official
# zip, where the file of libcudart.so.12 has a hash in its name.
toolkit_flags <- function(build, toolkit) {
  flags <- list(cppflags = c(rbind("-isystem", toolkit$include)), libs = "-lc10_cuda")
  probe <- c(
    "#include <c10/cuda/CUDAFunctions.h>",
    "int probe() { return c10::cuda::device_count() + cudaGetLastError(); }"
  )
  cppflags <- c(build$abi, build$cppflags, flags$cppflags)
  if (!works(probe, cppflags, c(build$libs, flags$libs), after_torch = build$kind == "full")) {
    return(NULL)
  }
  if (build$kind == "standalone") {
    # Loading it is what registers the CUDA operators. R torch has done that in the full build.
    flags$libs <- c(flags$libs, "-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state")
  }
  flags
}

choose_allocator <- function(build) {
  if (!has_library(build$home, "c10_cuda")) {
    return(without_allocator("is not in this LibTorch"))
  }
  if (Sys.getenv("TORCHMEM_CUDA") == "0") {
    return(without_allocator("runs on generic operations and torch's own counters, as TORCHMEM_CUDA was 0"))
  }
  major <- libtorch_cuda_major(build$home)
  for (toolkit in c(folder_toolkits(), package_toolkits())) {
    suits <- !is.na(toolkit$version) && (is.na(major) || startsWith(toolkit$version, paste0(major, ".")))
    flags <- if (suits) toolkit_flags(build, toolkit)
    if (!is.null(flags)) {
      return(c(list(allocator = TRUE, status = "has exact counts and limits"), flags))
    }
  }
  without_allocator(
    "has torch's own counters: no usable CUDA ",
    major,
    " headers were found. Install R torch's cuda12.8 package, or a toolkit and set CUDA_HOME. Then reinstall torchmem"
  )
}
