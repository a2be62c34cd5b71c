find_package(Catch2 3 REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
add_executable(torchmem_tests ${test_sources} reference.cpp)
target_compile_options(torchmem_tests PRIVATE -O0) # the time goes into compiling, not running
target_link_libraries(torchmem_tests PRIVATE torchmem_core Catch2::Catch2WithMain)

# For ThreadSanitizer.
add_executable(torchmem_thread_tests test_threads.cpp)
target_link_libraries(torchmem_thread_tests PRIVATE torchmem_memory Catch2::Catch2WithMain)
