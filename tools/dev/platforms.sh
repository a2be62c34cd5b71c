# Windows and Apple silicon, as far as Linux can show them: the core's tests under Wine and QEMU, the whole
# Windows DLL, and every source against macOS's headers.
. "$(dirname "$0")/common.sh"
ensure_debian_packages clang g++-aarch64-linux-gnu qemu-user wine wine64
use_private_tools
ensure_torchmem
ensure_environment cross

mingw=$build/cross/bin/x86_64-w64-mingw32
export WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= ZIG_GLOBAL_CACHE_DIR=$build/zig

# The server stays, so that each test need not start one.
mkdir -p "$WINEPREFIX"
wineserver --persistent=60 >/dev/null 2>&1 || true
logged wine wineboot --init
build_cpp windows core_tests -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_CXX_COMPILER="$mingw-g++" -DCMAKE_TEST_LAUNCHER=wine
run_ctest windows core
wineserver --kill || true

# R for Windows cannot be had here, so the DLL links to a stub with the names of this R's library.
link_dll() {
  local copy=$build/windows-package
  copy_sources "$copy" && cd "$copy" && mkdir -p inst &&
    Rscript -e 'for (file in c("compiler", "makevars", "units")) source(sprintf("tools/configure/%s.R", file))' \
      -e 'write_makevars(list(kind = "portable", allocator = FALSE), "x86_64-w64-mingw32")' &&
    cd src &&
    { echo EXPORTS && nm -D --defined-only "$build/main/lib/R/lib/libR.so" | cut -d ' ' -f 3; } >R.def &&
    "$mingw-dlltool" --input-def R.def --dllname R.dll --output-lib libR.a &&
    make -f "$root/tools/dev/windows.mk" -j "$jobs" torchmem.dll CXX="$mingw-g++" HEADERS="$(r_headers)" \
      CORE="$build/windows/libtorchmem_core.a" &&
    "$mingw-objdump" -p torchmem.dll >tables.txt && grep api-ms-win-crt tables.txt && grep R_init_torchmem tables.txt
}
expect windows-dll link_dll

# Macs compile with clang. QEMU 7 itself aborts when the child of a threaded process starts a thread, and takes
# longer over the longest tiles than over all else.
build_cpp arm core_tests -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=/usr/bin/clang++ \
  -DCMAKE_CXX_COMPILER_TARGET=aarch64-linux-gnu -DCMAKE_TEST_LAUNCHER='qemu-aarch64;-L;/usr/aarch64-linux-gnu'
run_ctest arm core --exclude-regex 'forked|the longest tiles'

# check_for TARGET CPU SOURCE...
check_for() {
  # shellcheck disable=SC2046
  printf '%s\n' "${@:3}" | xargs -P "$jobs" -n 1 "$build/cross/bin/zig" c++ -target "$1" -mcpu="$2" -std=gnu++17 -O0 -g0 \
    -fno-sanitize=all -Werror -Wno-nullability-completeness -Isrc $(r_headers) $(libtorch_headers) -c -o /dev/null
}
# shellcheck disable=SC2046
expect apple-silicon check_for aarch64-macos.11.0 apple_m1 $(translation_units | grep -v libtorch/memory/cuda/) \
  src/generated/saved_fields.cpp
# Unlike clang itself, zig turns off each feature that is not named, and with it the long vectors of AVX-512.
expect intel-mac check_for x86_64-macos.11.0 core2+evex512 src/core/kernels/*.cpp
tally
