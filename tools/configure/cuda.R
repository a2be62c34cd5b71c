# The CUDA kernels are built when LibTorch has CUDA and a matching toolkit is found. Otherwise the
# install goes on without them. TORCHMEM_CUDA=0 leaves them out; TORCHMEM_CUDA=1 demands them.
#
# The toolkit is the first of: CUDA_HOME, CUDA_PATH, nvcc on the PATH, /usr/local/cuda*, /opt/cuda,
# whose major version is LibTorch's. The architectures are TORCH_CUDA_ARCH_LIST, or those of this
# machine's cards, or all from sm_50 to sm_90. The newest also gets PTX, for later cards.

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

toolkit_candidates <- function() {
  nvcc <- Sys.which("nvcc")
  homes <- c(
    Sys.getenv(c("CUDA_HOME", "CUDA_PATH")),
    if (nzchar(nvcc)) dirname(dirname(nvcc)),
    "/usr/local/cuda",
    rev(Sys.glob("/usr/local/cuda-*")),
    "/opt/cuda"
  )
  unique(homes[nzchar(homes) & file.exists(file.path(homes, "bin", "nvcc"))])
}

describe_toolkit <- function(home) {
  nvcc <- file.path(home, "bin", "nvcc")
  roots <- c(home, Sys.glob(file.path(home, "targets", "*")))
  folder_with <- function(folders, file) {
    paths <- as.vector(outer(roots, folders, file.path))
    paths[file.exists(file.path(paths, file))][1]
  }
  list(
    nvcc = nvcc,
    version = first_match("release ([0-9]+[.][0-9]+)", command_output(nvcc, "--version")),
    include = folder_with("include", "cuda_runtime_api.h"),
    lib = folder_with(c("lib64", "lib", paste0("lib/", R.version$arch, "-linux-gnu")), "libcudart.so"),
    architectures = as.numeric(sub(
      "sm_",
      "",
      grep("^sm_[0-9]+$", command_output(nvcc, "--list-gpu-code"), value = TRUE)
    ))
  )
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

without_cuda <- function(...) {
  status <- paste0(...)
  if (Sys.getenv("TORCHMEM_CUDA") == "1") {
    stop("TORCHMEM_CUDA is 1, but CUDA ", status)
  }
  list(allocator = FALSE, kernels = FALSE, status = status)
}

without_kernels <- function(...) {
  without_cuda("runs on generic operations and torch's own counters: ", ..., ". Then reinstall torchmem")
}

with_toolkit <- function(build, toolkit) {
  architectures <- buildable_architectures(wanted_architectures(), toolkit$architectures)
  if (length(architectures) == 0) {
    return(without_kernels(
      "CUDA ",
      toolkit$version,
      " cannot build for these cards; set TORCH_CUDA_ARCH_LIST"
    ))
  }
  nvcc <- working_nvcc(toolkit, architectures)
  if (is.null(nvcc)) {
    return(without_kernels(
      "nvcc ",
      toolkit$version,
      " refuses the C++ compiler; install an older GCC or a newer toolkit"
    ))
  }
  list(
    allocator = TRUE,
    kernels = TRUE,
    status = paste0(
      "kernels are built with nvcc ",
      toolkit$version,
      ", for ",
      toString(paste0("sm_", architectures))
    ),
    nvcc = nvcc,
    cppflags = c("-isystem", toolkit$include),
    libs = c(
      "-lc10_cuda",
      link_flags(toolkit$lib, "cudart"),
      # Loading it is what registers the CUDA operators. R torch has done that in the full build.
      if (build$kind == "standalone") "-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state"
    )
  )
}

choose_cuda <- function(build) {
  if (build$kind == "portable") {
    return(without_cuda("runs on plain torch operations, if torch has it"))
  }
  if (!has_library(build$home, "c10_cuda")) {
    return(without_cuda("is not in this LibTorch"))
  }
  if (Sys.getenv("TORCHMEM_CUDA") == "0") {
    return(without_kernels("TORCHMEM_CUDA is 0; unset it"))
  }
  major <- libtorch_cuda_major(build$home)
  usable <- Filter(
    function(toolkit) {
      !anyNA(toolkit[c("version", "include", "lib")]) &&
        (is.na(major) || startsWith(toolkit$version, paste0(major, ".")))
    },
    lapply(toolkit_candidates(), describe_toolkit)
  )
  if (length(usable) == 0) {
    return(without_kernels("no CUDA ", major, " toolkit was found; install one and set CUDA_HOME"))
  }
  with_toolkit(build, usable[[1]])
}
