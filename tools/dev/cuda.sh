# Everything about CUDA that can be checked without a GPU. docs/cuda.md says what that leaves out.
. "$(dirname "$0")/common.sh"
use_private_tools
export MAKEFLAGS=-j$jobs
R_MAKEVARS_USER=$root/tools/dev/unoptimised.mk ensure_packages torch

cuda=$build/cuda
ensure_environment cuda
if [ ! -f "$cuda/has-libtorch" ]; then
  say "Adding a CUDA LibTorch"
  logged cuda-libtorch "$(conda_tool)" install --yes --prefix "$cuda" --override-channels --channel conda-forge \
    --no-deps 'libtorch=2.6.0=cuda126_generic*'
  touch "$cuda/has-libtorch"
fi

compiles_without_spills() {
  "$cuda/bin/nvcc" -ccbin "$CXX" -std=c++17 -O3 --expt-relaxed-constexpr -Wno-deprecated-gpu-targets \
    -Isrc -isystem "$cuda/include" -arch="sm_$1" -cubin -Xptxas=-v,-warn-spills,-warn-lmem-usage,-Werror \
    src/core/kernels/cuda/launch.cu -o "$build/logs/kernels.cubin"
}
for architecture in 52 75 80 90; do
  expect "nvcc-sm_$architecture" compiles_without_spills "$architecture"
done

# The libraries that libtorch_cuda needs are absent, so the result is inspected, and not loaded.
package_builds() {
  local copy=$build/cuda-package library=$build/cuda-library
  mkdir -p "$library" && copy_sources "$copy" &&
    LIBTORCH_HOME=$cuda CUDA_HOME=$cuda TORCHMEM_CUDA=1 R CMD INSTALL --no-docs --no-test-load --library="$library" "$copy" &&
    grep 'kernels are built.*sm_50.*sm_90' "$library/torchmem/build.dcf" &&
    ! ldd -r "$library/torchmem/libs/torchmem.so" 2>&1 | grep 'undefined symbol.*torchmem\.so'
}
expect cuda-package package_builds

build_core cuda-core torchmem_cuda_tests -DTORCHMEM_CUDA=ON -DLIBTORCH_HOME="$cuda" -DCUDAToolkit_ROOT="$cuda" \
  -DCMAKE_CUDA_COMPILER="$cuda/bin/nvcc" -DCMAKE_CUDA_HOST_COMPILER="$CXX" -DCMAKE_CUDA_ARCHITECTURES=52
run_catch cuda-allocator "$build/cuda-core/tests/cuda/torchmem_cuda_tests"

ensure_environment python
expect gpu-script-on-cpu "$build/python/bin/python" tools/dev/gpu_check.py --device cpu --quick --libtorch "$build/main"
tally
