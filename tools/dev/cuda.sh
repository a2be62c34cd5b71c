# Everything about CUDA that can be checked without a GPU. docs/cuda.md says what that leaves out.
. "$(dirname "$0")/common.sh"
. tools/dev/card.sh

# The whole R suite needs R torch's runtime, and so the user's own R. Ask before that is hidden.
if r_has_torch; then runtime=$(Rscript -e 'source("R/libtorch.R"); cat(torch_runtime_home())'); fi
own_environment=$(export -p)

ensure_debian_packages doctest-dev
use_private_tools
export MAKEFLAGS=-j$jobs
R_MAKEVARS_USER=$root/tools/dev/unoptimised.mk ensure_packages torch
ensure_packages testthat callr
ensure_cuda

targets="kernel_tests compile_kernels roofline" build_core_tests kernels
run_doctest emulated-kernels "$build/kernels/emulated/kernel_tests"
compile_for() {
  printf '%s\n' "$@" | xargs -P "$jobs" -n 1 "$build/kernels/nvrtc/compile_kernels" "$cuda/lib/libnvrtc.so.12"
}
expect nvrtc-sm_52-75-86-90 compile_for 52 75 86 90
# The figures in the docs are those that the tilings give today.
roofline_is_current() {
  "$build/kernels/nvrtc/roofline" >"$build/logs/roofline.md" && ! grep '^| [a-z]' "$build/logs/roofline.md" | grep -vFxf docs/cuda.md
}
expect roofline roofline_is_current

# GCC calls a system header by its real path if that is shorter, and ccache then knows it from `make test`.
card=$build/simulated-card
build_card "$card" "$build/main"

build_core card-core "torchmem_cuda_tests torchmem_check" -DTORCHMEM_CUDA=ON -DLIBTORCH_HOME="$card" \
  -DCUDA_INCLUDE="$cuda_include"
TORCHMEM_CARDS=2 run_catch card on_card "$card" "$build/card-core/tests/cuda/torchmem_cuda_tests"
TORCHMEM_CARDS=2 run_catch card-fresh on_card "$card" "$build/card-core/tests/cuda/torchmem_cuda_tests" "[fresh]"
TORCHMEM_CARDS=2 run_catch card-late on_card "$card" "$build/card-core/tests/cuda/torchmem_cuda_tests" "[late]"
expect card-cudnn on_card "$card" "$build/card-core/torchmem_check" cuda 30 all cudnn
TORCHMEM_CARD_SM=86 expect card-fused on_card "$card" "$build/card-core/torchmem_check" cuda 3 all fused

# install_for_card NAME HOME STATUS: installs into .build/NAME-library, and checks what configure chose.
install_for_card() {
  local copy=$build/$1-package library=$build/$1-library
  mkdir -p "$library" && copy_sources "$copy" &&
    on_card "$2" R CMD INSTALL --no-docs --library="$library" "$copy" &&
    grep "$3" "$library/torchmem/build.dcf"
}

# test_on_card NAME HOME [FILTER]: runs the R tests on that installation. Emulated convolutions are too
# slow for large layers, so only the tests that ask for the fused kernels get them.
test_on_card() {
  say "Running the R tests on the simulated card: $1"
  record "$1" 0 1 0
  TORCHMEM_CUDA_PATH=cudnn R_LIBS=$build/$1-library:$R_LIBS on_card "$2" \
    Rscript tools/dev/run-testthat.R "$results/$1" "${3:-}" |
    grep -v '^$' | tail -n 60 || true
}

export LIBTORCH_HOME=$card
CUDA_HOME=$cuda TORCHMEM_CUDA=1 expect install-with-toolkit install_for_card with-toolkit "$card" 'CudaAllocator: TRUE'
test_on_card with-toolkit "$card"

# R torch's recommended set-up has no toolkit, but an R package with the headers in two folders.
install_headers_package() {
  local package=$build/headers-package library=$build/without-toolkit-library
  rm -rf "$package" && mkdir -p "$library" "$package"/{R,inst/{runtime,nvcc,lib}} &&
    cp "$cuda_include"/*.h "$package/inst/runtime" && cp -rL "$cuda_include/crt" "$package/inst/nvcc" &&
    cp -L "$card/lib/libcudart.so.12" "$package/inst/lib" &&
    cp -r tests/card/headers-package/. "$package" && R CMD INSTALL --library="$library" "$package"
}
logged headers-package install_headers_package
CUDA_HOME='' CUDA_PATH='' R_LIBS=$build/without-toolkit-library:$R_LIBS \
  expect install-without-toolkit install_for_card without-toolkit "$card" 'CudaAllocator: TRUE'
test_on_card without-toolkit "$card" 'card|cuda'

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
  TORCHMEM_BUILD=portable R_LIBS=$build/torch-library:$R_LIBS test_on_card portable "$home" 'card|cuda|backward'
fi
tally
