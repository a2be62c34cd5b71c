# The fused CUDA kernels: the option that pins them, where NVRTC is, and what they have to report.

cuda_path <- function(call) {
  preset <- Sys.getenv("TORCHMEM_CUDA_PATH")
  check_choice(
    getOption("torchmem.cuda", if (nzchar(preset)) preset else "auto"),
    c("auto", "fused", "cudnn"),
    "options(torchmem.cuda)",
    call
  )
}

# NVRTC comes with a LibTorch for CUDA, or with R torch's cuda12.8 and like packages. It looks for its
# builtins by a name that their file lacks in the official zip, so those are opened first.
nvrtc_files <- function(home) {
  if (!has_library(home, "c10_cuda")) {
    return(character())
  }
  packages <- sort(list.files(.libPaths(), "^cuda[0-9]+[.][0-9]+$", full.names = TRUE), decreasing = TRUE)
  toolkits <- Filter(nzchar, Sys.getenv(c("CUDA_HOME", "CUDA_PATH")))
  in_folder <- function(folder, recursive = FALSE) {
    files <- list.files(
      folder,
      "^(lib)?nvrtc.*[.](so[.0-9]*|dll)$",
      full.names = TRUE,
      recursive = recursive
    )
    files <- files[!grepl(".alt.", basename(files), fixed = TRUE)]
    files[order(!grepl("builtins", basename(files)))]
  }
  as.character(c(
    in_folder(file.path(home, "lib")),
    unlist(lapply(packages, in_folder, recursive = TRUE)),
    unlist(lapply(outer(toolkits, c("lib64", "bin"), file.path), in_folder))
  ))
}

# Windows's `path` with LibTorch's folder in front. cuDNN loads its own DLLs by name, when they are first needed.
path_with_cudnn <- function(path, home) {
  folder <- chartr("/", "\\", file.path(home, "lib"))
  listed <- sub("\\\\$", "", chartr("/", "\\", strsplit(path, ";", fixed = TRUE)[[1]]))
  if (!has_library(home, "c10_cuda") || tolower(folder) %in% tolower(listed)) {
    return(path)
  }
  paste(folder, path, sep = ";")
}

# Where a trial of the kernels leaves word that it is running, in case it kills the process.
trial_folder <- function() {
  enc2utf8(file.path(path.expand(tools::R_user_dir("torchmem", "cache")), utils::packageVersion("torchmem")))
}

# From "cuda:1" to 1. Plain "cuda" is the current card, or the first on a machine that has none.
card_number <- function(device) {
  name <- tryCatch(find_device(device)$name, torchmem_error_input = function(error) device)
  if (name == "cuda") 0 else as.numeric(sub("cuda:", "", name, fixed = TRUE))
}

warn_of_cuda_notices <- function() {
  notices <- as.list(native_cuda_notices())
  if (!is.null(notices$recomputation)) {
    warn_no_recomputation(notices$recomputation)
  }
  if (!is.null(notices$fault)) {
    cli::cli_warn(
      c(
        "{notices$fault}",
        i = "The results are sound. Please report this, with what {.run torchmem::torchmem_sitrep()} prints.",
        i = '{.code options(torchmem.cuda = "cudnn")} leaves the fused kernels untried.'
      ),
      class = c("torchmem_warning_kernels", "torchmem_warning_build")
    )
  }
}

cuda_kernel_status <- function() {
  if (!the$build$cuda_kernels) {
    return("left out, as TORCHMEM_CUDA was 0")
  }
  tryCatch(
    paste("a test kernel compiled, with NVRTC", native_try_nvrtc()),
    `torchmem::cuda::Failure` = function(error) paste("none, because", gsub("\\s+", " ", conditionMessage(error)))
  )
}

format_cuda_choices <- function(choices) {
  if (NROW(choices) == 0) {
    return(character())
  }
  paths <- ifelse(choices$fused, "fused kernels", if (the$build$native_stack) "cuDNN" else "plain operations")
  c("", "Layers on a GPU", rbind(paste0("* ", choices$layer), paste0("  ", paths, ": ", choices$reason)))
}
