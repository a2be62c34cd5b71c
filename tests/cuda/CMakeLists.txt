find_package(Catch2 3 REQUIRED)

add_executable(torchmem_cuda_tests test_allocator.cpp stand_in_runtime.cpp)
# Exported, the stand-in's functions take the place of the real runtime's.
set_target_properties(torchmem_cuda_tests PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(torchmem_cuda_tests PRIVATE torchmem_memory Catch2::Catch2WithMain)
