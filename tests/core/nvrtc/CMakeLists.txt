# The real NVRTC, under the names that its files have in the official zip.
set(builtins "${CMAKE_CURRENT_BINARY_DIR}/libnvrtc-builtins.so")
set(nvrtc "${CMAKE_CURRENT_BINARY_DIR}/libnvrtc-4c4ad6e1.so.12")
file(CREATE_LINK "${TORCHMEM_CARD}/lib/libnvrtc-builtins.so.12.8" "${builtins}" SYMBOLIC)
file(CREATE_LINK "${TORCHMEM_CARD}/lib/libnvrtc.so.12" "${nvrtc}" SYMBOLIC)

add_executable(compile_kernels compile_kernels.cpp)
target_link_libraries(compile_kernels PRIVATE torchmem_core)
# Plain arithmetic, the first tensor cores, and those with TF32, bfloat16 and asynchronous copies.
foreach(capability 52 75 90)
  add_test(NAME "nvrtc/sm_${capability}" COMMAND compile_kernels ${capability} "${builtins}" "${nvrtc}")
  set_tests_properties("nvrtc/sm_${capability}" PROPERTIES LABELS nvrtc)
endforeach()
