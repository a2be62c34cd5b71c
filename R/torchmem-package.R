#' @section Where to start:
#' * Set-up: `vignette("installing")` and `vignette("gpu")`.
#' * Memory: `vignette("memory")`, `vignette("diagnosis")` and `vignette("out-of-memory")`.
#' * The ConvLSTM module: `vignette("torchmem")`, `vignette("convlstm")` and `vignette("architectures")`.
#' * Forecasting: `vignette("own-data")`, `vignette("forecasting")`, `vignette("radar")` and
#'   `vignette("large-rasters")`.
#'
#' Add `package = "torchmem"` if another package has a vignette of the same name.
#'
#' @section Options:
#' * `torchmem.convolution`: `"auto"` picks the fastest algorithm for each
#'   layer on the CPU, unless it is float64. `"direct"` rules out Winograd's, whose rounding
#'   errors are larger (about 5e-6 of a result's range, against 5e-7).
#'   `"winograd"`, `"planar"` and `"aten"` force one algorithm wherever it applies.
#'   Winograd's errors grow with the input and the weights, so large ones get shorter tiles,
#'   and very large ones, or any that are not finite, get a direct algorithm.
#'   In the portable build, `"aten"` means plain torch operations.
#' * `torchmem.cuda`: with `"auto"`, the first use of each shape of layer on a GPU
#'   compiles torchmem's own kernels and tries them. They are kept if they agree
#'   with the CPU's and are faster than cuDNN. `"cudnn"` never uses them. `"fused"` uses them
#'   wherever they apply, and makes their failure an error; only it is meant to repeat bit for bit.
#'   The default is the environment variable `TORCHMEM_CUDA_PATH`, or else `"auto"`.
#'   See `vignette("gpu")`.
#' * `torchmem.collection_budget` and `torchmem.spill_cap`: see [mem_manage()].
#' * `torchmem.isa`: `"auto"`, or one of the instruction sets that
#'   [torchmem_sitrep()] lists.
#'
#' @section Errors:
#' Every error has the class `torchmem_error`, and one of
#' `torchmem_error_input`, `torchmem_error_memory`, `torchmem_error_build`
#' (this build cannot do it), `torchmem_error_file` (a file cannot be written),
#' `torchmem_error_worker` or `torchmem_error_torch`. One that ends a fit
#' after some epochs is a `torchmem_error_stopped`: see [convlstm_last_fit()].
#'
#' @importFrom Rcpp sourceCpp
#' @importFrom rlang %||% caller_arg caller_env
#' @keywords internal
"_PACKAGE"

utils::globalVariables("self")

# The session's state.
the <- new.env(parent = emptyenv())
the$traced_values <- list()

.onLoad <- function(libname, pkgname) {
  the$build <- load_build(libname, pkgname)
  if (is_parallel_child()) {
    native_note_earlier_fork()
  }
  start_memory()
  if (the$build$has_torch) {
    define_modules(topenv())
  }
}

.onAttach <- function(libname, pkgname) {
  if (isTRUE(the$build$reinstall)) {
    packageStartupMessage(
      "torchmem runs as the portable build, because ",
      the$build$reason,
      ".\n",
      reinstall_hint
    )
  }
  if (the$build$has_torch && !the$build$native_stack && !the$build$lantern) {
    packageStartupMessage("nn_convlstm() runs on plain torch operations, because ", the$build$unbound, ".")
  }
}

# The library stays loaded, and would otherwise go on collecting and limiting.
.onUnload <- function(libpath) {
  stop_memory()
}
