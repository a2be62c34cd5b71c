# Sets up the simulated card of tests/card. Source it after common.sh.

cuda=$build/cuda

ensure_cuda() {
  ensure_environment cuda
  [ -f "$cuda/has-libtorch" ] && return
  say "Adding a CUDA LibTorch"
  logged cuda-libtorch "$(conda_tool)" install --yes --prefix "$cuda" --override-channels --channel conda-forge \
    --no-deps 'libtorch=2.6.0=cuda126_generic*'
  touch "$cuda/has-libtorch"
}

# lay_out_card HOME LIBTORCH: makes HOME look like the official zip for CUDA, with its file names and SONAMEs.
# It has the CPU libraries of LIBTORCH, the card that was built in .build/cpp, and the allocator of LibTorch 2.6,
# which runs on 2.8. The card's libraries need a later libstdc++ than a system may have, so they get their own.
lay_out_card() {
  local lib=$1/lib parts=$build/cpp/card cudart=libcudart-218eec4c.so.12 stdcxx=libstdc++-5d72f927.so.6 file
  say "Laying out the simulated card in $1"
  rm -rf "$1" && mkdir -p "$1/include/c10" "$lib"
  ln -s "$2"/include/{ATen,caffe2,torch} "$1/include"
  ln -s "$2"/include/c10/* "$1/include/c10"
  ln -sfn "$cuda/include/c10/cuda" "$1/include/c10"
  find "$2/lib" -maxdepth 1 -name '*.so*' ! -name 'libtorch.so' ! -name 'liblantern.so' ! -name '*cuda*' \
    ! -name 'libnvrtc*' -exec ln -s -t "$lib" {} +
  # R torch's runtime is a copy, so that it looks for LibTorch beside itself.
  [ ! -f "$2/lib/liblantern.so" ] || cp "$2/lib/liblantern.so" "$lib"
  [ -e "$lib/$stdcxx" ] || "$build/main/bin/patchelf" --set-soname "$stdcxx" --output "$lib/$stdcxx" "$build/main/lib/libstdc++.so.6"

  for file in libcudart.so.12:$cudart libnvrtc.so.12:libnvrtc-4c4ad6e1.so.12 \
    libnvrtc-builtins.so.12.8:libnvrtc-builtins.so libc10_cuda.so libtorch_cuda.so libcuda.so.1; do
    # shellcheck disable=SC2016
    "$build/main/bin/patchelf" --set-rpath '$ORIGIN' --output "$lib/${file#*:}" "$parts/${file%:*}"
    "$build/main/bin/patchelf" --replace-needed libcudart.so.12 "$cudart" --replace-needed libstdc++.so.6 "$stdcxx" "$lib/${file#*:}"
  done
  # R torch loads libtorch, whose only job is to bring in the others.
  ln -s libtorch_cuda.so "$lib/libtorch.so"
}

# on_card COMMAND...: runs a command with the card in $card, and stops it if it hangs.
on_card() {
  TORCHMEM_CARD=$(echo "$card"/lib/libcudart-*) timeout --kill-after 10 1800 "$@"
}
