# Installs the tarball as users do: with the system's own R and g++, and with the newest R.
. "$(dirname "$0")/common.sh"
. tools/dev/libtorch-zip.sh
ensure_debian_packages r-base-dev r-cran-testthat ccache

# Outside the checkout, so that nothing can lean on it, or on the private environments.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
libtorch=$build/libtorch-zip
(
  use_private_tools
  ensure_torch
  cd "$scratch" && build_tarball --no-build-vignettes
  lay_out_zip "$libtorch" "$build/main"
  ensure_environment newest
)
tarball=$(ls "$scratch"/torchmem_*.tar.gz)

# use_only BIN NAME: the R in that folder, with the library .build/NAME-library and nothing else of this shell's.
use_only() {
  # shellcheck disable=SC2046
  unset $(compgen -e | grep -E '^(R_|CONDA|MAMBA|LD_|TORCH|LIBTORCH|CUDA|CCACHE|CPATH$|CPLUS_|LIBRARY_PATH$|CXX|CC$)')
  library=$build/$2-library
  mkdir -p "$library"
  export PATH=$1:/usr/bin:/bin R_LIBS=$library R_LIBS_USER=$library R_ENVIRON_USER=/dev/null R_PROFILE_USER=/dev/null
  export MAKEFLAGS=-j$jobs TORCH_INSTALL=0 CCACHE_DIR=$build/ccache CCACHE_NOHASHDIR=1
  export R_MAKEVARS_USER=$root/tools/dev/unoptimised.mk
  ensure_packages Rcpp cli rlang withr "${@:3}"
  ensure_torch_headers "$library"
}

# installs PATTERN: installs the tarball, and checks what configure said.
installs() {
  R CMD INSTALL --no-docs --library="$library" "$tarball" 2>&1 | tee "$scratch/said" && grep "^torchmem: $1" "$scratch/said"
}

# trains EPOCHS LOSS: the tutorial's model, on the tuned kernels and in flat memory.
trains() {
  Rscript -e "library(torchmem); set.seed(1); fit <- convlstm_fit(moving_beams(100), epochs = $1, progress = FALSE)" \
    -e "peak <- print(mem_report(fit))\$peak; stopifnot(tail(fit\$history\$loss, 1) < $2, max(peak) <= 1.02 * peak[[2]])"
}

# with_header FILE EDIT COMMAND...: runs the command while one of LibTorch's headers is changed, as by a later release.
with_header() {
  local file=$libtorch/include/$1 status=0
  rm "$libtorch/finished"
  sed -i.kept "$2" "$file"
  "${@:3}" || status=$?
  mv "$file.kept" "$file"
  touch "$libtorch/finished"
  return "$status"
}

use_only /usr/bin system testthat
export R_MAKEVARS_USER=$root/tools/dev/optimised-core.mk
expect system-without-runtime installs 'portable build, because torch::install_torch'
run_testthat system-portable "" 'build|configure|mem-(manage|stats)|self-check'

export LIBTORCH_HOME=$libtorch
expect system-with-libtorch installs 'standalone build'
run_testthat system-standalone libtorch
expect system-trains trains 100 0.002
maps_no_conda() {
  Rscript -e 'invisible(torchmem::torchmem_sitrep()); cat(readLines("/proc/self/maps"), sep = "\n")' >"$scratch/maps" &&
    grep libtorch_cpu "$scratch/maps" && ! grep "$build/main" "$scratch/maps"
}
expect system-has-no-conda maps_no_conda

loses_graphs() { installs 'mem_holders() cannot see' && trains 3 1; }
expect one-feature-breaks with_header torch/csrc/autograd/custom_function.h s/saved_variables_/renamed_/g loses_graphs
falls_back() { installs 'portable build, because this version' && Rscript -e 'library(torchmem)'; }
expect the-linked-build-breaks with_header torch/csrc/autograd/engine.h s/set_default_engine_stub/renamed/ falls_back

# Unoptimised, since this is about R's headers, and about the newest compiler.
use_only "$build/newest/bin" newest
expect newest-r installs 'portable build'
tally
