# The R tests and the C++ tests.
. "$(dirname "$0")/common.sh"
use_r
ensure_torchmem
ensure_packages testthat callr jsonlite CFtime
if r_has_torch; then
  if grep -q '^Kind: full' "$build/own-library/torchmem/build.dcf"; then run_testthat full "runtime libtorch"; fi
  TORCHMEM_BUILD=portable run_testthat portable runtime
else
  run_testthat standalone "libtorch rasters mirai"
fi

# on_mimalloc RUNTIME: the portable build's memory tests, with R torch's tensors allocated as on Windows.
on_mimalloc() {
  local home=$build/mimalloc-torch
  rm -rf "$home" && mkdir -p "$home/lib"
  find "$1/lib" -maxdepth 1 ! -type d ! -name liblantern.so -exec ln -s -t "$home/lib" {} +
  "$build/main/bin/patchelf" --add-needed "$build/cpp/tests/runtimes/libmimalloc_tensors.so" \
    --output "$home/lib/liblantern.so" "$1/lib/liblantern.so"
  TORCH_HOME=$home TORCHMEM_BUILD=portable run_testthat mimalloc runtime 'mem-(backward|diagnose|manage|stats)'
}

if can_make_environments; then
  (
    use_private_tools
    build_cpp cpp "core_tests kernel_tests runtime_tests libtorch_tests allocator_tests" -DLIBTORCH_HOME="$LIBTORCH_HOME"
    run_ctest cpp 'core|kernel|runtime|libtorch|allocator'
  )
  if r_has_torch; then on_mimalloc "$(torch_runtime)"; fi
else
  say "Skipping the C++ tests, whose tools come from conda-forge. CONTRIBUTING.md shows how to run them with your own."
  record cpp 0 0 "$(cat tests/{core,core/emulated,runtimes,cpp}/test_*.cpp | grep -c '^TEST_CASE')"
fi
tally
