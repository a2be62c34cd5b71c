# What the official LibTorch has and conda-forge's lacks: a private copy of GNU's OpenMP, and mimalloc.
find_program(PATCHELF patchelf REQUIRED)
find_library(GNU_OPENMP gomp HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
find_library(MIMALLOC mimalloc REQUIRED)

foreach(owner program library)
  set(${owner}_openmp "${CMAKE_CURRENT_BINARY_DIR}/libgomp-${owner}.so.1")
  file(REAL_PATH "${GNU_OPENMP}" original)
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${PATCHELF}" --set-soname libgomp-${owner}.so.1 --output "${${owner}_openmp}" "${original}")
endforeach()

add_library(openmp_library MODULE openmp_library.cpp)
target_link_libraries(openmp_library PRIVATE "${library_openmp}")

add_tests(runtime LIBRARIES torchmem_core)
target_compile_definitions(runtime_tests PRIVATE
  PROGRAM_OPENMP="${program_openmp}" OPENMP_LIBRARY="$<TARGET_FILE:openmp_library>" MIMALLOC="${MIMALLOC}")
add_dependencies(runtime_tests openmp_library mimalloc_tensors)

# For the R tests. Whatever loads this ahead of c10 has its tensors allocated as on Windows.
add_library(mimalloc_tensors MODULE mimalloc_tensors.cpp)
target_link_libraries(mimalloc_tensors PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(mimalloc_tensors PRIVATE MIMALLOC="${MIMALLOC}")
