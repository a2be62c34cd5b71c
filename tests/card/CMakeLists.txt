# The simulated card, around LibTorch's own CUDA allocator. tools/dev/card.sh lays it out as a LibTorch for R.
enable_language(C)
set(folder "${PROJECT_BINARY_DIR}/card")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${folder}")

# A copy finds the runtime that lies beside it. Of that LibTorch's headers, only the allocator's may be seen.
configure_file("${TORCHMEM_CARD}/lib/libc10_cuda.so" "${folder}/libc10_cuda.so" COPYONLY)
file(MAKE_DIRECTORY "${folder}/include/c10")
file(CREATE_LINK "${TORCHMEM_CARD}/include/c10/cuda" "${folder}/include/c10/cuda" SYMBOLIC)

add_library(card_runtime SHARED runtime.cpp streams.cpp stubs.c)
set_target_properties(card_runtime PROPERTIES OUTPUT_NAME cudart SOVERSION 12)
target_include_directories(card_runtime SYSTEM PUBLIC "${folder}/include" "${CUDA_INCLUDE}")
target_link_options(card_runtime PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/runtime.map")

add_library(card_torch SHARED hooks.cpp interface.cpp operators.cpp tensors.cpp)
set_target_properties(card_torch PROPERTIES OUTPUT_NAME torch_cuda)
target_compile_options(card_torch PRIVATE -O1)
target_include_directories(card_torch PRIVATE ../../src)
target_link_libraries(card_torch PUBLIC
  -Wl,--no-as-needed card_runtime card_driver "${folder}/libc10_cuda.so" libtorch)
add_dependencies(card_torch card_nvrtc)

add_library(libtorch_cuda INTERFACE)
target_link_libraries(libtorch_cuda INTERFACE -Wl,--no-as-needed card_torch)
