# Everything about CUDA that can be checked without a GPU. docs/internals/cuda.md has its limits.
. "$(dirname "$0")/common.sh"
. tools/dev/card.sh

# The whole R suite needs R torch's runtime, and so the user's own R. Ask before that is hidden.
if r_has_torch; then runtime=$(torch_runtime); fi
own_environment=$(export -p)

use_private_tools
ensure_torch
ensure_cuda

build_cpp cpp "card_tests compile_kernels torchmem_cuda_check torchmem_cuda_bench" -DLIBTORCH_HOME="$LIBTORCH_HOME" \
  -DTORCHMEM_CARD="$cuda"
run_ctest cpp 'card|nvrtc'

export TORCHMEM_CARD_PROGRAMS=$build/cpp
expect gpu-script "$cuda/bin/python" -B -m unittest --verbose tests/scripts/test_gpu_check.py

ensure_environment cuda-next
compile_for_next() {
  local next=$build/cuda-next
  printf '%s\n' src/libtorch/memory/cuda/*.cpp tests/card/interface.cpp | xargs -P "$jobs" -n 1 "$CXX" -std=c++17 -fsyntax-only \
    -Isrc -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE -isystem "$next/include" -isystem "$next/targets/x86_64-linux/include"
}
expect later-libtorch-and-cuda-13 compile_for_next

# R torch's recommended set-up has no toolkit, but an R package with the headers in two folders.
install_headers_package() {
  local package=$build/headers-package headers=$cuda/targets/x86_64-linux/include
  rm -rf "$package" && mkdir -p "$1" "$package"/{R,inst/{runtime,nvcc,lib}} &&
    cp "$headers"/*.h "$package/inst/runtime" && cp -rL "$headers/crt" "$package/inst/nvcc" &&
    cp -r tests/card/headers-package/. "$package" && R CMD INSTALL --library="$1" "$package"
}

# install_for_card NAME: installs into .build/NAME-library, and fails unless the CUDA allocator is built.
install_for_card() {
  mkdir -p "$build/$1-library" && copy_sources "$build/$1-package" &&
    TORCHMEM_CUDA=1 on_card R CMD INSTALL --no-docs --no-byte-compile --library="$build/$1-library" "$build/$1-package"
}

# use_card NAME LIBTORCH: the official layout on that LibTorch, with no toolkit. Emulated convolutions are too
# slow for large layers, so only the tests that ask for the fused kernels get them.
use_card() {
  card=$build/$1-card
  lay_out_card "$card" "$2"
  logged headers-package install_headers_package "$build/$1-library"
  export R_LIBS=$build/$1-library:$R_LIBS CUDA_HOME='' CUDA_PATH='' TORCHMEM_CUDA_PATH=cudnn
  runner=on_card
}

use_card standalone "$build/main"
export LIBTORCH_HOME=$card
expect install-without-toolkit install_for_card standalone
run_testthat standalone "libtorch card rasters mirai" 'build|card|cuda|engine|self-check|workers'
CUDA_HOME=$cuda expect install-with-toolkit install_for_card toolkit

if [ -n "${runtime:-}" ]; then
  # shellcheck disable=SC2046
  unset $(compgen -e | grep -E '^(R_|CCACHE_|(PROJ|GDAL)_DATA$|TORCHMEM_BUILD$|LIBTORCH_HOME$|CXX$|CC$)')
  eval "$own_environment"
  use_r
  ensure_packages testthat callr
  use_card torch "$runtime"
  export TORCH_HOME=$card
  expect install-for-torch install_for_card torch
  run_testthat torch "runtime libtorch card"
  TORCHMEM_BUILD=portable run_testthat portable "runtime card" 'card|cuda|backward'
fi
tally
