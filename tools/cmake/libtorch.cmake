# The adapter to LibTorch, and the programs that check and time it.

# TorchConfig.cmake would demand the exact CUDA and MKL set-up that LibTorch was built with.
find_path(TORCH_INCLUDE ATen/ATen.h PATHS "${LIBTORCH_HOME}/include" NO_DEFAULT_PATH REQUIRED)
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE
  "${TORCH_INCLUDE}" "${TORCH_INCLUDE}/torch/csrc/api/include")
target_link_libraries(libtorch INTERFACE
  "${LIBTORCH_HOME}/lib/libtorch_cpu${CMAKE_SHARED_LIBRARY_SUFFIX}"
  "${LIBTORCH_HOME}/lib/libc10${CMAKE_SHARED_LIBRARY_SUFFIX}")
# GCC reports false overflows in c10's reference counts.
target_compile_options(libtorch INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
file(STRINGS "${TORCH_INCLUDE}/ATen/ATen.h" demands_cxx20 REGEX "#error C\\+\\+20")
if(demands_cxx20)
  target_compile_features(libtorch INTERFACE cxx_std_20)
endif()

# ThreadSanitizer needs no more than this one.
collect(memory_sources src/libtorch/memory)
list(FILTER memory_sources EXCLUDE REGEX "/cuda/|/no_cuda")
add_library(torchmem_memory STATIC ${memory_sources})
target_link_libraries(torchmem_memory PUBLIC torchmem_core libtorch)

collect(op_sources src/libtorch/convlstm)
add_library(torchmem_op STATIC ${op_sources})
target_link_libraries(torchmem_op PUBLIC torchmem_memory)

# A program links to one of these two, which implement src/libtorch/memory/cuda_support.h.
add_library(torchmem_no_cuda OBJECT
  src/libtorch/memory/no_cuda.cpp src/lantern/library.cpp src/lantern/counters/cuda.cpp)
target_link_libraries(torchmem_no_cuda PUBLIC torchmem_memory)

if(TORCHMEM_CUDA OR TORCHMEM_CARD)
  # Only the allocator needs CUDA's headers. The kernels are compiled at run time.
  find_path(CUDA_INCLUDE cuda_runtime_api.h HINTS "${TORCHMEM_CARD}" ENV CUDA_HOME /usr/local/cuda
    PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include REQUIRED)
  collect(cuda_sources src/libtorch/memory/cuda)
  add_library(torchmem_cuda OBJECT ${cuda_sources})
  target_link_libraries(torchmem_cuda PUBLIC libtorch_cuda torchmem_memory)
endif()

if(TORCHMEM_CUDA)
  find_library(CUDA_RUNTIME NAMES cudart libcudart.so.13 libcudart.so.12
    HINTS "${LIBTORCH_HOME}/lib" "${CUDA_INCLUDE}/../lib64" "${CUDA_INCLUDE}/../lib" REQUIRED)
  add_library(libtorch_cuda INTERFACE)
  target_include_directories(libtorch_cuda SYSTEM INTERFACE "${CUDA_INCLUDE}")
  # Loading libtorch_cuda is what registers the CUDA operators, although no symbol of it is used.
  target_link_libraries(libtorch_cuda INTERFACE -Wl,--allow-shlib-undefined,--no-as-needed
    "${LIBTORCH_HOME}/lib/libtorch_cuda.so" "${LIBTORCH_HOME}/lib/libc10_cuda.so" "${CUDA_RUNTIME}")
endif()

add_library(torchmem_cases STATIC tests/cpp/cases.cpp)
target_compile_options(torchmem_cases PRIVATE -O0) # the time goes into compiling, not running
target_link_libraries(torchmem_cases PUBLIC torchmem_op torchmem_reference)

# add_program(NAME SOURCE): torchmem_NAME for the CPU, and torchmem_cuda_NAME where there is CUDA.
function(add_program name source)
  add_library(${name}_main OBJECT EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name}_main PUBLIC torchmem_cases)
  add_executable(torchmem_${name} EXCLUDE_FROM_ALL)
  target_link_libraries(torchmem_${name} PRIVATE ${name}_main torchmem_no_cuda)
  if(TARGET torchmem_cuda)
    add_executable(torchmem_cuda_${name} EXCLUDE_FROM_ALL)
    target_link_libraries(torchmem_cuda_${name} PRIVATE ${name}_main torchmem_cuda)
  endif()
endfunction()

add_program(bench inst/bench/worker.cpp)
add_program(check tests/cpp/device_check.cpp)
