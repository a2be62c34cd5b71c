# The R tests and the C++ tests.
. "$(dirname "$0")/common.sh"
use_r
ensure_torchmem
ensure_packages testthat callr

say "Running the R tests"
record r 0 1 0
Rscript tools/dev/run-testthat.R "$results/r" || true

if can_make_environments; then
  use_private_tools
  build_core core torchmem_tests
  run_catch cpp "$build/core/tests/cpp/torchmem_tests"
else
  say "Skipping the C++ tests, whose tools come from conda-forge. CONTRIBUTING.md shows how to run them with your own."
  record cpp 0 0 "$(cat tests/cpp/test_*.cpp | grep -c '^TEST_CASE')"
fi
tally
