#' Describe this installation
#'
#' Prints the build, the versions, the instruction set, the threads and the state
#' of CUDA, and what to do about each gap. Paste it into a bug report. With a GPU,
#' add what [torchmem_check()] prints.
#'
#' | Build | When | What works |
#' |---|---|---|
#' | full | R torch has its LibTorch | everything |
#' | standalone | it does not, and `LIBTORCH_HOME` names one | [convlstm_fit()], the memory counters and reports |
#' | portable | there is no LibTorch to link, as on Windows | no limits, spilling or trial steps; figures are sampled |
#'
#' A full build whose torch or LibTorch has since changed runs as a portable one.
#'
#' @returns A list that prints well. `$build` is the build's name, `$torch` says
#'   whether R torch's runtime is installed, `$native` whether [convlstm_fit()]
#'   works, and `$advice` what to do. `$cuda_layers` is a data frame with a row for
#'   each shape of `layer` that has run on a GPU: whether it is `fused`, and the `reason`.
#' @export
#' @examples
#' torchmem_sitrep()
torchmem_sitrep <- function() {
  build <- the$build
  recorded <- build$recorded
  libtorch <- torch_runtime_home() %||% if (build$linked) recorded$Home
  report <- list(
    build = build$kind,
    reason = build$reason,
    torch = build$has_torch,
    native = has_fit_engine(),
    versions = c(
      torchmem = format(utils::packageVersion("torchmem")),
      torch = format(utils::packageVersion("torch")),
      LibTorch = if (!is.null(libtorch)) libtorch_version(libtorch),
      R = paste0(getRversion(), " (", R.version$platform, ")")
    ),
    instruction_sets = native_instruction_sets(),
    threads = if (build$has_torch || build$linked) torch_threads(),
    cuda = if (build$cpu_allocator) recorded$Cuda else "has torch's own counters, if torch has it",
    cuda_kernels = cuda_kernel_status(),
    cuda_layers = native_cuda_choices(),
    gpus = length(cuda_devices()),
    capabilities = card_capabilities()
  )
  structure(c(report, list(advice = sitrep_advice(report, build))), class = "torchmem_sitrep")
}

# The compute capability of each NVIDIA card, such as 5.2, whether or not torch can use it.
card_capabilities <- function() {
  ask <- function(code) tryCatch(code, error = function(error) NULL, warning = function(warning) NULL)
  from_torch <- ask(vapply(
    seq_along(cuda_devices()) - 1,
    function(card) sum(torch::cuda_get_device_capability(card) / c(1, 10)),
    0
  ))
  if (length(from_torch) > 0 || !nzchar(Sys.which("nvidia-smi"))) {
    return(from_torch)
  }
  query <- c("--query-gpu=compute_cap", "--format=csv,noheader")
  ask(as.numeric(system2("nvidia-smi", query, stdout = TRUE, stderr = FALSE, timeout = 10)))
}

old_card_advice <- function(capabilities) {
  c(
    if (any(capabilities >= 5 & capabilities < 7)) {
      paste(
        "A Maxwell or Pascal card needs the LibTorch for CUDA 12.6, as that for 12.8 starts at compute capability 7.0.",
        'If yours is not, run Sys.setenv(CUDA = "12.6") and torch::install_torch(reinstall = TRUE),',
        "and reinstall torchmem."
      )
    },
    if (any(capabilities < 5)) "No LibTorch that R torch installs runs on a card older than Maxwell."
  )
}

sitrep_advice <- function(report, build) {
  c(
    character(),
    if (!report$torch) "For the modules, run torch::install_torch(), reinstall torchmem and restart R.",
    if (build$reinstall) reinstall_hint,
    if (build$has_torch && !build$native_stack && !build$lantern) {
      paste0(
        "nn_convlstm() runs on plain operations, and fits and mem_manage() are refused, because ",
        build$unbound,
        "."
      )
    },
    if (build$native_stack && build$recorded$Graphs != "TRUE") {
      "mem_holders() cannot see what graphs have saved with this LibTorch. A later torchmem may."
    },
    if (build$cpu_allocator && report$gpus > 0 && !build$cuda_allocator) {
      "For exact counts and limits on the GPU, install R torch's cuda12.8 package or a CUDA toolkit, and reinstall."
    },
    if (report$gpus > 0 && !build$cuda_kernels) {
      "For the fused CUDA kernels, unset TORCHMEM_CUDA and reinstall."
    },
    old_card_advice(report$capabilities)
  )
}

#' @export
print.torchmem_sitrep <- function(x, ...) {
  rows <- c(
    Build = paste0(x$build, ", because ", x$reason),
    x$versions,
    `torch runtime` = if (x$torch) "installed" else "missing",
    `Instruction sets` = toString(x$instruction_sets),
    Threads = x$threads,
    CUDA = x$cuda,
    `CUDA kernels` = x$cuda_kernels,
    GPUs = if (x$torch) x$gpus,
    `Compute capability` = if (length(x$capabilities) > 0) toString(sprintf("%.1f", x$capabilities))
  )
  writeLines(paste0(format(names(rows)), "  ", rows))
  writeLines(format_cuda_choices(x$cuda_layers))
  writeLines(if (length(x$advice) > 0) c("", paste("*", x$advice)) else character())
  invisible(x)
}
