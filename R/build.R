# Which build is running. configure records its choice, and loading checks that it still holds.

reinstall_hint <- "Reinstall torchmem from source for the full build, which counts memory exactly and can limit it."

read_build <- function(folder) {
  as.list(read.dcf(file.path(folder, "build.dcf"), keep.white = c("Home", "Reason", "Cuda"))[1, ])
}

# Why only the portable library may be loaded, or NULL. `runtime` is the folder of
# R torch's LibTorch, or NULL.
native_obstacle <- function(recorded, runtime, torch_version, wants_portable = FALSE) {
  if (recorded$Kind == "portable") {
    return(recorded$Reason)
  }
  if (wants_portable) {
    return("TORCHMEM_BUILD asks for it")
  }
  if (recorded$Kind == "standalone" && !is.null(runtime)) {
    return("it was built before R torch had its own LibTorch, and a process cannot hold two")
  }
  if (recorded$Kind == "full" && is.null(runtime)) {
    return("the R torch runtime that it was built for is gone")
  }
  if (recorded$Kind == "full" && recorded$Torch != torch_version) {
    return(paste0("it was built for torch ", recorded$Torch, ", which is now ", torch_version))
  }
  if (libtorch_fingerprint(runtime %||% recorded$Home) != recorded$Fingerprint) {
    return(paste("the LibTorch", recorded$LibTorch, "that it was built for has been replaced"))
  }
  NULL
}

library_path <- function(folder) {
  normalizePath(file.path(folder, paste0("torchmem", .Platform$dynlib.ext)), "/", mustWork = FALSE)
}

is_loaded <- function(path) {
  path %in% vapply(getLoadedDLLs(), `[[`, "", "path")
}

# A library is never unloaded, as dyn.load() would do to one that it has loaded before.
load_library <- function(path) {
  if (!is_loaded(path)) {
    dyn.load(path)
  }
  NULL
}

# Loads the recorded build's library, or else the portable one. Returns why it is the portable one,
# or NULL. Both have the same name, under which R finds the one that was loaded last.
load_native_code <- function(package, recorded, runtime, wants_portable) {
  own <- library_path(file.path(package, "libs", .Platform$r_arch))
  portable <- if (recorded$Kind == "portable") own else library_path(file.path(package, "fallback"))
  obstacle <- native_obstacle(recorded, runtime, format(utils::packageVersion("torch")), wants_portable)
  if (is.null(obstacle)) {
    obstacle <- if (is_loaded(portable)) {
      "this session has already loaded the portable library"
    } else {
      tryCatch(load_library(own), error = function(error) {
        paste("its library did not load:", conditionMessage(error))
      })
    }
  }
  if (!is.null(obstacle)) {
    load_library(portable)
  }
  obstacle
}

# Why the library cannot use R torch's C interface, or NULL once it is bound to it.
bind_lantern <- function(runtime) {
  if (is.null(runtime)) {
    return("R torch's runtime is not installed")
  }
  tryCatch(native_bind_lantern(library_file(runtime, "lantern")), error = conditionMessage)
}

# Code asks for one of the capabilities here, and never for the build's name.
load_build <- function(libname, pkgname) {
  package <- file.path(libname, pkgname)
  recorded <- read_build(package)
  runtime <- torch_runtime_home()
  has_torch <- !is.null(runtime)
  if (has_torch) {
    if (.Platform$OS.type == "windows") {
      Sys.setenv(PATH = path_with_cudnn(Sys.getenv("PATH"), runtime))
    }
    # First, so that its LibTorch is the one in the process, and its allocator is there to hand on to.
    # Loading it draws a random number, which must not undo the user's set.seed().
    withr::with_preserve_seed(loadNamespace("torch"))
  }
  wants_portable <- Sys.getenv("TORCHMEM_BUILD") == "portable"
  obstacle <- load_native_code(package, recorded, runtime, wants_portable)
  linked <- is.null(obstacle)
  unbound <- bind_lantern(runtime)
  cuda_kernels <- recorded$CudaKernels == "TRUE"
  native_set_up_cuda(cuda_kernels, nvrtc_files(runtime %||% recorded$Home), trial_folder())
  list(
    kind = if (linked) recorded$Kind else "portable",
    reason = obstacle %||% recorded$Reason,
    recorded = recorded,
    # Whether installing again would give the full build.
    reinstall = !linked && has_torch && !wants_portable && !recorded$Final %in% "TRUE",
    # R torch's runtime is installed, so there are tensors and modules in R.
    has_torch = has_torch,
    # The library is bound to R torch's C interface. `unbound` says why, if it is not.
    lantern = is.null(unbound),
    unbound = unbound,
    # native_convlstm() runs a whole stack, on any device and dtype.
    native_stack = linked,
    # The library has a LibTorch of its own, so fits need no R torch runtime.
    linked = linked,
    # torchmem's own allocator, with its exact counts, cache and limit.
    cpu_allocator = linked,
    cuda_allocator = linked && recorded$CudaAllocator == "TRUE",
    # torchmem's own CUDA kernels may be compiled and run.
    cuda_kernels = cuda_kernels
  )
}

need_torch <- function(what, call = caller_env()) {
  if (!the$build$has_torch) {
    abort_build(
      c(
        "{what} needs R torch's runtime, which is not installed.",
        i = "Run {.run torch::install_torch()}, reinstall torchmem and restart R.",
        i = if (the$build$linked) "{.fn convlstm_fit} works without it."
      ),
      call = call
    )
  }
}
