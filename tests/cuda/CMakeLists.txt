find_package(Catch2 3 REQUIRED)

# These run on the simulated card alone, whose runtime is then the one in LIBTORCH_HOME.
file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
add_executable(torchmem_cuda_tests ${test_sources} ../cpp/reference.cpp)
target_compile_options(torchmem_cuda_tests PRIVATE -O0)
target_link_libraries(torchmem_cuda_tests PRIVATE
  "${LIBTORCH_HOME}/lib/libcudart.so.12" torchmem_program Catch2::Catch2WithMain)
