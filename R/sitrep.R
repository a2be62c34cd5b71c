#' Describe this installation
#'
#' Prints the build, the versions, the instruction set, the threads and the state
#' of CUDA, and what to do about each gap. Paste it into a bug report.
#'
#' | Build | When | What works |
#' |---|---|---|
#' | full | R torch has its LibTorch | everything |
#' | standalone | it does not, and `LIBTORCH_HOME` names one | [convlstm_fit()], the memory counters and reports |
#' | portable | there is no LibTorch to link, as on Windows | modules in plain torch; sampled memory figures |
#'
#' A full build whose torch or LibTorch has since changed runs as a portable one.
#'
#' @returns A list that prints well. `$build` is the build's name, `$torch` says
#'   whether R torch's runtime is installed, `$native` whether torchmem's own code
#'   is loaded, and `$advice` what to do.
#' @export
#' @examples
#' torchmem_sitrep()
torchmem_sitrep <- function() {
  build <- the$build
  recorded <- build$recorded
  libtorch <- torch_runtime_home() %||% if (build$native) recorded$Home
  report <- list(
    build = build$kind,
    reason = build$reason,
    torch = build$has_torch,
    native = build$native,
    versions = c(
      torchmem = format(utils::packageVersion("torchmem")),
      torch = format(utils::packageVersion("torch")),
      LibTorch = if (!is.null(libtorch)) libtorch_version(libtorch),
      R = paste0(getRversion(), " (", R.version$platform, ")")
    ),
    instruction_sets = if (build$native) native_instruction_sets(),
    threads = if (build$native) {
      native_threads(0L)
    } else if (build$has_torch) {
      torch::torch_get_num_threads()
    },
    openmp = build$native && native_has_openmp(),
    cuda = if (build$native) recorded$Cuda else "runs on plain torch operations, if torch has it",
    gpus = length(cuda_devices())
  )
  structure(c(report, list(advice = sitrep_advice(report, build))), class = "torchmem_sitrep")
}

sitrep_advice <- function(report, build) {
  c(
    character(),
    if (!report$torch) "For the modules, run torch::install_torch(), reinstall torchmem and restart R.",
    if (build$reinstall) reinstall_hint,
    if (report$native && !report$openmp) {
      "The CPU kernels use one thread. Set SHLIB_OPENMP_CXXFLAGS in ~/.R/Makevars and reinstall."
    },
    if (report$native && report$gpus > 0 && !build$has_cuda) {
      "For the CUDA kernels and limits, install the CUDA toolkit that torch was built for, set CUDA_HOME and reinstall."
    }
  )
}

#' @export
print.torchmem_sitrep <- function(x, ...) {
  rows <- c(
    Build = paste0(x$build, ", because ", x$reason),
    x$versions,
    `torch runtime` = if (x$torch) "installed" else "missing",
    `Instruction sets` = if (x$native) paste(x$instruction_sets, collapse = ", "),
    Threads = x$threads,
    CUDA = x$cuda,
    GPUs = if (x$torch) x$gpus
  )
  writeLines(paste0(format(names(rows)), "  ", rows))
  writeLines(if (length(x$advice) > 0) c("", paste("*", x$advice)) else character())
  invisible(x)
}
