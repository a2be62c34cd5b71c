# Sets up the simulated card of tests/card. Source it after common.sh.

cuda=$build/cuda
cuda_include=$cuda/targets/x86_64-linux/include

ensure_cuda() {
  ensure_environment cuda
  [ -f "$cuda/has-libtorch" ] && return
  say "Adding a CUDA LibTorch"
  logged cuda-libtorch "$(conda_tool)" install --yes --prefix "$cuda" --override-channels --channel conda-forge \
    --no-deps 'libtorch=2.6.0=cuda126_generic*'
  touch "$cuda/has-libtorch"
}

# build_card HOME LIBTORCH: makes HOME look like a LibTorch for CUDA. It links to the CPU libraries of
# LIBTORCH, and to its CUDA allocator if it has one. Otherwise that is 2.6's, which runs on 2.8's.
build_card() {
  local home=$1 libtorch=$2 allocator=$2
  [ -f "$libtorch/lib/libc10_cuda.so" ] || allocator=$cuda
  say "Building the simulated card in $home"
  mkdir -p "$home/include/c10" "$home/lib"
  ln -sfn "$libtorch"/include/{ATen,caffe2,torch} "$home/include"
  ln -sfn "$libtorch"/include/c10/* "$home/include/c10"
  ln -sfn "$allocator/include/c10/cuda" "$home/include/c10"
  find "$libtorch/lib" -maxdepth 1 -name '*.so*' ! -name 'libtorch_cuda*' ! -name 'libcuda*' ! -name 'libnvrtc*' \
    -exec ln -sfn -t "$home/lib" {} +
  ln -sfn "$allocator/lib/libc10_cuda.so" "$home/lib"
  # R torch loads libtorch, whose only job is to bring in the others.
  ln -sfn libtorch_cuda.so "$home/lib/libtorch.so"
  logged configure-card cmake -S tests/card -B "$home/objects" -DCARD_HOME="$home" -DCUDA_INCLUDE="$cuda_include" \
    -DCMAKE_C_COMPILER="${CXX%g++}gcc"
  logged build-card cmake --build "$home/objects" --parallel "$jobs"
}

# on_card HOME COMMAND...: runs a command with that card, and stops it if it hangs.
on_card() {
  LD_PRELOAD=$1/lib/libcudart.so.12 TORCHMEM_CARD=$1/lib/libcudart.so.12 timeout --kill-after 10 1800 "${@:2}"
}
