# With a LibTorch for CUDA, the allocator wrapper is built wherever CUDA's headers are found, and the
# gate kernels too where there is an nvcc. Otherwise the install goes on without them.
# TORCHMEM_CUDA=0 leaves both out; TORCHMEM_CUDA=1 demands both.
#
# The toolkit is one of CUDA_HOME, CUDA_PATH, nvcc on the PATH, /usr/local/cuda*, /opt/cuda and R
# torch's cuda12.8 and like packages, whose major version is LibTorch's: the first with an nvcc, or
# else the first. The architectures are TORCH_CUDA_ARCH_LIST, or those of this machine's cards, or all
# from sm_50 to sm_90. The newest also gets PTX, for later cards.

default_architectures <- c(50, 60, 70, 75, 80, 86, 90)

command_output <- function(command, args) {
  output <- tryCatch(
    suppressWarnings(system2(command, args, stdout = TRUE, stderr = FALSE)),
    error = function(error) NULL
  )
  if (is.null(attr(output, "status"))) as.character(output) else character()
}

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
new_toolkit <- function(include, lib, nvcc = NA) {
  header <- file.path(include, "cuda_runtime_api.h")
  lines <- unlist(lapply(header[file.exists(header)], readLines, warn = FALSE))
  version <- as.numeric(first_match("^#define CUDART_VERSION +([0-9]+)", as.character(lines)))
  list(
    include = include,
    runtime = Sys.glob(file.path(lib, "libcudart.so*"))[1],
    version = if (is.na(version)) NA else paste0(version %/% 1000, ".", version %% 1000 %/% 10),
    nvcc = if (file.exists(as.character(nvcc))) nvcc else NA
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
    roots <- c(home, Sys.glob(file.path(home, "targets", "*")))
    within <- function(folders) as.vector(outer(roots, folders, file.path))
    include <- within("include")
    new_toolkit(
      include[file.exists(file.path(include, "cuda_runtime_api.h"))][1],
      within(c("lib64", "lib", paste0("lib/", R.version$arch, "-linux-gnu"))),
      file.path(home, "bin", "nvcc")
    )
  })
}

# These have no nvcc. The headers of that component are needed all the same, for crt/.
package_toolkits <- function() {
  packages <- sort(unique(list.files(.libPaths(), "^cuda[0-9]+[.][0-9]+$")), decreasing = TRUE)
  lapply(packages, function(package) {
    tryCatch(
      new_toolkit(
        vapply(c("runtime", "nvcc"), getExportedValue(package, "include_path"), "", USE.NAMES = FALSE),
        getExportedValue(package, "lib_path")()
      ),
      error = function(error) new_toolkit(NA, NA)
    )
  })
}

known_architectures <- function(nvcc) {
  as.numeric(sub("sm_", "", grep("^sm_[0-9]+$", command_output(nvcc, "--list-gpu-code"), value = TRUE)))
}

# From text such as "7.5;8.6+PTX" to c(75, 86).
parse_architectures <- function(text) {
  numbers <- unlist(regmatches(text, gregexpr("[0-9]+[.][0-9]", text)))
  sort(unique(round(10 * as.numeric(numbers))))
}

# Those of `wanted` that nvcc knows. A card newer than them all gets the newest one's PTX.
buildable_architectures <- function(wanted, known) {
  sort(unique(c(intersect(wanted, known), if (any(wanted > max(known))) max(known))))
}

wanted_architectures <- function() {
  listed <- parse_architectures(Sys.getenv("TORCH_CUDA_ARCH_LIST"))
  if (length(listed) > 0) {
    return(listed)
  }
  cards <- parse_architectures(command_output(
    "nvidia-smi",
    c("--query-gpu=compute_cap", "--format=csv,noheader")
  ))
  if (length(cards) > 0) cards else default_architectures
}

gencode_flags <- function(architectures) {
  c(
    sprintf("-gencode=arch=compute_%1$.0f,code=sm_%1$.0f", architectures),
    sprintf("-gencode=arch=compute_%1$.0f,code=compute_%1$.0f", max(architectures))
  )
}

# nvcc with a host compiler that it accepts, R's own if possible; or NULL.
working_nvcc <- function(toolkit, architectures) {
  # The last word that is no flag, as a launcher such as ccache may come first.
  words <- strsplit(r_command(c("config", "CXX17"), stdout = TRUE), " ")[[1]]
  r_compiler <- Sys.which(utils::tail(words[!startsWith(words, "-")], 1))
  for (host in list(c("-ccbin", r_compiler), NULL)) {
    flags <- c(
      host,
      "-std=c++17",
      "-O3",
      "--expt-relaxed-constexpr",
      "-Wno-deprecated-gpu-targets",
      "-Xcompiler=-fPIC",
      paste0("-I", toolkit$include)
    )
    compiles <- in_scratch_folder({
      writeLines(c("#include <cmath>", "__global__ void probe() {}"), "probe.cu")
      arguments <- c(flags, gencode_flags(architectures[[1]]), "-c", "probe.cu")
      system2(toolkit$nvcc, shQuote(arguments), stdout = FALSE, stderr = FALSE) == 0
    })
    if (compiles) {
      return(unname(c(toolkit$nvcc, flags, gencode_flags(architectures))))
    }
  }
  NULL
}

without_kernels <- function(status, allocator = FALSE) {
  if (Sys.getenv("TORCHMEM_CUDA") == "1") {
    stop("TORCHMEM_CUDA is 1, but CUDA ", status)
  }
  list(allocator = allocator, kernels = FALSE, status = status)
}

without_toolkit <- function(...) {
  without_kernels(paste0(
    "runs on generic operations and torch's own counters: ",
    ...,
    ". Then reinstall torchmem"
  ))
}

choose_kernels <- function(toolkit) {
  generic <- function(...) {
    without_kernels(
      paste0("has exact counts and limits, and runs the gates as generic operations: ", ...),
      TRUE
    )
  }
  if (is.na(toolkit$nvcc)) {
    return(generic("no nvcc was found"))
  }
  architectures <- buildable_architectures(wanted_architectures(), known_architectures(toolkit$nvcc))
  if (length(architectures) == 0) {
    return(generic("CUDA ", toolkit$version, " cannot build for these cards; set TORCH_CUDA_ARCH_LIST"))
  }
  nvcc <- working_nvcc(toolkit, architectures)
  if (is.null(nvcc)) {
    return(generic(
      "nvcc ",
      toolkit$version,
      " refuses the C++ compiler; install an older GCC or a newer toolkit"
    ))
  }
  status <- paste0(
    "kernels are built with nvcc ",
    toolkit$version,
    ", for ",
    toString(paste0("sm_", architectures))
  )
  list(allocator = TRUE, kernels = TRUE, status = status, nvcc = nvcc)
}

# The flags that build against `toolkit`, or NULL if the result would not load.
toolkit_flags <- function(build, toolkit) {
  # A LibTorch that brings a CUDA runtime of its own must share that one with us.
  runtime <- c(Sys.glob(file.path(build$home, "lib", "libcudart*.so*")), toolkit$runtime)[[1]]
  flags <- list(
    cppflags = c(rbind("-isystem", toolkit$include)),
    libs = c("-lc10_cuda", link_flags(dirname(runtime), paste0(":", basename(runtime))))
  )
  probe <- c(
    "#include <c10/cuda/CUDAFunctions.h>",
    "int probe() { return c10::cuda::device_count() + cudaGetLastError(); }"
  )
  if (!loads(probe, c(build$abi, build$cppflags, flags$cppflags), c(build$libs, flags$libs))) {
    return(NULL)
  }
  if (build$kind == "standalone") {
    # Loading it is what registers the CUDA operators. R torch has done that in the full build.
    flags$libs <- c(flags$libs, "-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state")
  }
  flags
}

choose_cuda <- function(build) {
  if (build$kind == "portable") {
    return(without_kernels("runs on plain torch operations, if torch has it"))
  }
  if (!has_library(build$home, "c10_cuda")) {
    return(without_kernels("is not in this LibTorch"))
  }
  if (Sys.getenv("TORCHMEM_CUDA") == "0") {
    return(without_toolkit("TORCHMEM_CUDA is 0; unset it"))
  }
  major <- libtorch_cuda_major(build$home)
  usable <- Filter(
    function(toolkit) {
      !anyNA(toolkit[c("version", "runtime")]) &&
        (is.na(major) || startsWith(toolkit$version, paste0(major, ".")))
    },
    c(folder_toolkits(), package_toolkits())
  )
  for (toolkit in usable[order(vapply(usable, function(toolkit) is.na(toolkit$nvcc), TRUE))]) {
    flags <- toolkit_flags(build, toolkit)
    if (!is.null(flags)) {
      return(c(choose_kernels(toolkit), flags))
    }
  }
  without_toolkit(
    "no usable CUDA ",
    major,
    " headers were found; install R torch's cuda12.8 package, or a toolkit and set CUDA_HOME"
  )
}
