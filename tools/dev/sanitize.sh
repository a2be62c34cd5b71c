# The kernels under AddressSanitizer and UBSan, and the allocator under ThreadSanitizer.
. "$(dirname "$0")/common.sh"
use_private_tools

build_core asan torchmem_tests -DTORCHMEM_SANITIZE=address,undefined
# LibTorch keeps allocations until the process ends.
ASAN_OPTIONS=detect_leaks=0 run_catch asan "$build/asan/tests/cpp/torchmem_tests" "[kernels]"

build_core tsan torchmem_thread_tests -DTORCHMEM_SANITIZE=thread
# GCC's ThreadSanitizer cannot cope with the address randomisation of recent kernels.
TSAN_OPTIONS=ignore_noninstrumented_modules=1 run_catch tsan setarch -R "$build/tsan/tests/cpp/torchmem_thread_tests"
tally
