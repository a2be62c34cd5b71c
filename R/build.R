# Which build is running. configure records its choice, and loading checks that it still holds.

reinstall_hint <- "Reinstall torchmem from source for its fast kernels and exact memory counts."

read_build <- function(folder) {
  as.list(read.dcf(file.path(folder, "build.dcf"), keep.white = c("Home", "Reason", "Cuda"))[1, ])
}

# Why the recorded build's native code must not be loaded, or NULL. `runtime` is the folder of
# R torch's LibTorch, or NULL.
native_obstacle <- function(recorded, runtime, torch_version) {
  if (recorded$Kind == "portable") {
    return(recorded$Reason)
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

load_build <- function(libname, pkgname) {
  recorded <- read_build(file.path(libname, pkgname))
  runtime <- torch_runtime_home()
  if (!is.null(runtime)) {
    # First, so that its LibTorch is the one in the process, and its allocator is there to hand on to.
    # Loading it draws a random number, which must not undo the user's set.seed().
    withr::with_preserve_seed(loadNamespace("torch"))
  }
  obstacle <- native_obstacle(recorded, runtime, format(utils::packageVersion("torch")))
  if (is.null(obstacle)) {
    obstacle <- tryCatch(
      {
        library.dynam(pkgname, pkgname, libname)
        native_start_counting()
        NULL
      },
      error = function(error) paste("its library did not load:", conditionMessage(error))
    )
  }
  native <- is.null(obstacle)
  list(
    kind = if (native) recorded$Kind else "portable",
    reason = obstacle %||% recorded$Reason,
    native = native,
    has_torch = !is.null(runtime),
    has_cuda = native && startsWith(recorded$Cuda, "kernels are built"),
    reinstall = !native && !is.null(runtime) && !recorded$Final %in% "TRUE",
    recorded = recorded
  )
}

need_torch <- function(what, call = caller_env()) {
  if (!the$build$has_torch) {
    abort_build(
      c(
        "{what} needs R torch's runtime, which is not installed.",
        i = "Run {.run torch::install_torch()}, reinstall torchmem and restart R.",
        i = if (the$build$native) "{.fn convlstm_fit} works without it."
      ),
      call = call
    )
  }
}

need_native <- function(what, call = caller_env()) {
  if (!the$build$native) {
    abort_build(
      c(
        "{what} needs torchmem's native code, and this is the portable build.",
        i = "That is because {the$build$reason}.",
        i = "See {.run torchmem::torchmem_sitrep()}."
      ),
      call = call
    )
  }
}

# GNU OpenMP's threads do not survive a fork, and the child would wait for them for ever.
use_one_thread_if_forked <- function() {
  if (Sys.getpid() != the$pid) {
    native_threads(1L)
  }
}
