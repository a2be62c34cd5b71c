# The C++ tests under AddressSanitizer and UBSan, and the threaded ones under ThreadSanitizer.
. "$(dirname "$0")/common.sh"
use_private_tools

build_cpp asan "core_tests kernel_tests libtorch_tests allocator_tests" -DLIBTORCH_HOME="$LIBTORCH_HOME" \
  -DTORCHMEM_SANITIZE=address,undefined
# Watching for returned frames would double the time of the emulator's fibers. A test asks for more memory
# than any system has. The slowest tests are of rounding errors, in code that the others run too.
ASAN_OPTIONS=detect_stack_use_after_return=0:allocator_may_return_null=1 run_ctest asan 'core|kernel|libtorch|allocator' \
  --exclude-regex 'accuracy holds|sound kernels pass'

# GCC's ThreadSanitizer cannot cope with the address randomisation of recent kernels, or with a
# thread that starts after a fork. The replays of every loop have one thread, and millions of locks.
build_cpp tsan "core_tests allocator_tests" -DLIBTORCH_HOME="$LIBTORCH_HOME" -DTORCHMEM_SANITIZE=thread \
  -DCMAKE_TEST_LAUNCHER='setarch;-R'
TSAN_OPTIONS=ignore_noninstrumented_modules=1 run_ctest tsan 'core|allocator' --exclude-regex 'forked|every loop'
tally
