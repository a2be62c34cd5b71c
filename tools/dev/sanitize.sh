# All of the C++ tests under AddressSanitizer and UBSan, and the threaded ones under ThreadSanitizer.
. "$(dirname "$0")/common.sh"
ensure_debian_packages doctest-dev
use_private_tools

build_core asan torchmem_tests -DTORCHMEM_SANITIZE=address,undefined
# LibTorch keeps allocations until the process ends, and a test asks for more than any system has.
ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 run_catch asan "$build/asan/tests/cpp/torchmem_tests"

targets="core_tests kernel_tests" build_core_tests core-asan -DTORCHMEM_SANITIZE=address,undefined
run_doctest core-asan "$build/core-asan/core_tests"
# Watching for returned frames would double the time of the emulator's fibers.
ASAN_OPTIONS=detect_stack_use_after_return=0 run_doctest kernels-asan "$build/core-asan/emulated/kernel_tests"

# GCC's ThreadSanitizer cannot cope with the address randomisation of recent kernels, or with a
# thread that starts after a fork.
build_core tsan torchmem_thread_tests -DTORCHMEM_SANITIZE=thread
TSAN_OPTIONS=ignore_noninstrumented_modules=1 run_catch tsan setarch -R "$build/tsan/tests/cpp/torchmem_thread_tests"

build_core_tests core-tsan -DTORCHMEM_SANITIZE=thread
run_doctest core-tsan setarch -R "$build/core-tsan/core_tests" --test-suite-exclude=fork
tally
