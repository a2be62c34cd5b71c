file(GLOB sources CONFIGURE_DEPENDS test_*.cpp)
list(FILTER sources EXCLUDE REGEX "test_threads")
# LibTorch keeps allocations until the process ends.
add_tests(libtorch SOURCES ${sources} LIBRARIES torchmem_cases torchmem_no_cuda
  PROPERTIES ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)

# Apart, for ThreadSanitizer.
add_tests(allocator SOURCES test_threads.cpp LIBRARIES torchmem_no_cuda)
