# Everything about CUDA that can be checked without a GPU. docs/cuda.md says what that leaves out.
. "$(dirname "$0")/common.sh"
. tools/dev/card.sh

# The whole R suite needs R torch's runtime, and so the user's own R. Ask before that is hidden.
if r_has_torch; then runtime=$(Rscript -e 'source("R/libtorch.R"); cat(torch_runtime_home())'); fi
own_environment=$(export -p)

use_private_tools
export MAKEFLAGS=-j$jobs
R_MAKEVARS_USER=$root/tools/dev/unoptimised.mk ensure_packages torch
ensure_packages testthat callr
ensure_cuda

compiles_without_spills() {
  "$cuda/bin/nvcc" -ccbin "$CXX" -std=c++17 -O3 --expt-relaxed-constexpr -Wno-deprecated-gpu-targets \
    -Isrc -isystem "$cuda/include" -arch="sm_$1" -cubin -Xptxas=-v,-warn-spills,-warn-lmem-usage,-Werror \
    src/core/kernels/cuda/launch.cu -o "$build/logs/kernels.cubin"
}
for architecture in 52 75 80 90; do
  expect "nvcc-sm_$architecture" compiles_without_spills "$architecture"
done

# GCC calls a system header by its real path if that is shorter, and ccache then knows it from `make test`.
card=$build/simulated-card
build_card "$card" "$build/main"

build_core card-core "torchmem_cuda_tests torchmem_check" -DTORCHMEM_CUDA=ON -DLIBTORCH_HOME="$card" \
  -DCUDAToolkit_ROOT="$cuda" -DCMAKE_CUDA_COMPILER="$cuda/bin/nvcc" -DCMAKE_CUDA_HOST_COMPILER="$CXX" \
  -DCMAKE_CUDA_ARCHITECTURES=52
TORCHMEM_CARDS=2 run_catch card on_card "$card" "$build/card-core/tests/cuda/torchmem_cuda_tests"
TORCHMEM_CARDS=2 run_catch card-fresh on_card "$card" "$build/card-core/tests/cuda/torchmem_cuda_tests" "[fresh]"
expect card-layer-and-trainer on_card "$card" "$build/card-core/torchmem_check" cuda

# install_for_card NAME HOME STATUS: installs into .build/NAME-library, and checks what configure chose.
install_for_card() {
  local copy=$build/$1-package library=$build/$1-library
  mkdir -p "$library" && copy_sources "$copy" &&
    TORCH_CUDA_ARCH_LIST=5.2 on_card "$2" R CMD INSTALL --no-docs --library="$library" "$copy" &&
    grep "$3" "$library/torchmem/build.dcf"
}

# test_on_card NAME HOME [FILTER]: runs the R tests on that installation.
test_on_card() {
  say "Running the R tests on the simulated card: $1"
  record "$1" 0 1 0
  R_LIBS=$build/$1-library:$R_LIBS on_card "$2" Rscript tools/dev/run-testthat.R "$results/$1" "${3:-}" |
    grep -v '^$' | tail -n 60 || true
}

export LIBTORCH_HOME=$card
CUDA_HOME=$cuda TORCHMEM_CUDA=1 expect install-with-nvcc install_for_card with-nvcc "$card" 'kernels are built.*sm_52'
test_on_card with-nvcc "$card"

# R torch's recommended set-up has no nvcc, but an R package with the headers in two folders.
install_headers_package() {
  local package=$build/headers-package library=$build/without-nvcc-library
  rm -rf "$package" && mkdir -p "$library" "$package"/{R,inst/{runtime,nvcc,lib}} &&
    cp "$cuda_include"/*.h "$package/inst/runtime" && cp -rL "$cuda_include/crt" "$package/inst/nvcc" &&
    cp -L "$card/lib/libcudart.so.12" "$package/inst/lib" &&
    cp -r tests/card/headers-package/. "$package" && R CMD INSTALL --library="$library" "$package"
}
logged headers-package install_headers_package
CUDA_HOME='' CUDA_PATH='' R_LIBS=$build/without-nvcc-library:$R_LIBS \
  expect install-without-nvcc install_for_card without-nvcc "$card" 'CudaAllocator: TRUE'
test_on_card without-nvcc "$card" card

ensure_environment python
expect gpu-script-on-cpu "$build/python/bin/python" tools/dev/gpu_check.py --device cpu --quick --libtorch "$build/main"

if [ -n "${runtime:-}" ]; then
  home=$build/torch-card
  build_card "$home" "$runtime"
  # A copy, so that it looks for LibTorch beside itself.
  cp --remove-destination "$runtime/lib/liblantern.so" "$home/lib"
  # shellcheck disable=SC2046
  unset $(compgen -e | grep -E '^(R_|CCACHE_|(PROJ|GDAL)_DATA$|TORCHMEM_BUILD$|LIBTORCH_HOME$|CXX$)')
  eval "$own_environment"
  use_r
  ensure_packages testthat callr
  export TORCH_HOME=$home LD_LIBRARY_PATH=$home/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  CUDA_HOME=$cuda expect install-for-torch install_for_card torch "$home" 'CudaAllocator: TRUE'
  test_on_card torch "$home"
  TORCHMEM_BUILD=portable R_LIBS=$build/torch-library:$R_LIBS test_on_card portable "$home" 'card|backward'
fi
tally
