# The core's tests with clang, on Windows under Wine, and on Arm under QEMU. The tools are Debian's.
. "$(dirname "$0")/common.sh"
ensure_debian_packages cmake make doctest-dev clang g++-mingw-w64-x86-64-posix wine wine64 \
  g++-aarch64-linux-gnu qemu-user

mingw=x86_64-w64-mingw32-g++-posix
export WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=

build_core_tests clang -DCMAKE_CXX_COMPILER=clang++
run_doctest clang "$build/clang/core_tests"

build_core_tests windows -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_CXX_COMPILER="$mingw"
run_doctest windows wine "$build/windows/core_tests.exe"
# There is no R torch here to run the portable build's way in, so that is only compiled.
# shellcheck disable=SC2046
expect windows-lantern "$mingw" -std=c++17 -Wall -Werror -fsyntax-only -Isrc $(find src/lantern -name '*.cpp')

build_core_tests arm -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
# QEMU 7 itself aborts when the child of a threaded process starts a thread.
run_doctest arm qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/arm/core_tests" --test-suite-exclude=fork
tally
