# Makes conda-forge's LibTorch resemble the official zip, which cannot be assumed to be within reach.
# Source it after common.sh.

# lay_out_zip HOME LIBTORCH: one folder that holds all that it needs, with GNU's OpenMP under a private name.
# conda-forge's build needs a later libstdc++ than a system may have, so that becomes private too.
lay_out_zip() {
  local lib=$1/lib from=$2/lib file
  local gomp=libgomp-98b21ff3.so.1 stdcxx=libstdc++-5d72f927.so.6
  [ "$1/finished" -nt "$from/libtorch_cpu.so" ] && return
  say "Laying out LibTorch in $1"
  rm -rf "$1" && mkdir -p "$lib" "$1/include"
  cp -rL "$2"/include/{ATen,c10,caffe2,torch} "$1/include"
  # MKL opens the kernels for its processor by name.
  cp -L "$from"/{libtorch.so,libtorch_cpu.so,libmkl_{,vml_}{def,avx2,avx512}.so.?} "$lib"
  ldd "$from/libtorch_cpu.so" | awk -v from="$from/" 'index($3, from) == 1 { print $3 }' | xargs cp -L -t "$lib"
  cp "$from/libgomp.so.1.0.0" "$lib/$gomp"
  mv "$lib/libstdc++.so.6" "$lib/$stdcxx"
  rm "$lib/libgcc_s.so.1"
  patchelf --set-soname "$gomp" "$lib/$gomp"
  patchelf --set-soname "$stdcxx" "$lib/$stdcxx"
  for file in "$lib"/lib{c10,torch_cpu,protobuf,absl,utf8}*; do
    patchelf --replace-needed libstdc++.so.6 "$stdcxx" "$file"
  done
  # LLVM's OpenMP stays loaded, but without their versions the calls bind to the first library that has them.
  # shellcheck disable=SC2046
  patchelf --remove-needed libgomp.so.1 --add-needed "$gomp" \
    $(nm -D --undefined-only "$lib/libtorch_cpu.so" | sed -n 's/.* \(.*\)@VERSION$/--clear-symbol-version \1/p') \
    "$lib/libtorch_cpu.so"
  touch "$1/finished"
}
