# Builds the C++, its tests and its benchmark without R, against any LibTorch from 2.6 up.
# R's own build of the package does not use this file: see configure.
cmake_minimum_required(VERSION 3.24)
project(torchmem LANGUAGES CXX)

set(LIBTORCH_HOME "$ENV{LIBTORCH_HOME}" CACHE PATH "The folder with LibTorch's include/ and lib/")
set(TORCHMEM_SANITIZE "" CACHE STRING "For -fsanitize, such as address,undefined or thread")
option(TORCHMEM_CUDA "Build the CUDA allocator, and link to LibTorch for CUDA" OFF)
option(TORCHMEM_TESTS "Build the Catch2 tests" ON)

set(CMAKE_CXX_STANDARD 17 CACHE STRING "")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2) # as R compiles it
endif()
if(TORCHMEM_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${TORCHMEM_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TORCHMEM_SANITIZE})
endif()

# TorchConfig.cmake would demand the exact CUDA and MKL set-up that LibTorch was built with.
find_path(TORCH_INCLUDE ATen/ATen.h PATHS "${LIBTORCH_HOME}/include" NO_DEFAULT_PATH REQUIRED)
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE
  "${TORCH_INCLUDE}" "${TORCH_INCLUDE}/torch/csrc/api/include")
target_link_directories(libtorch INTERFACE "${LIBTORCH_HOME}/lib")
target_link_libraries(libtorch INTERFACE torch_cpu c10)
# First, as the folder of a CUDA toolkit may hold another LibTorch.
target_link_options(libtorch INTERFACE "LINKER:-rpath,${LIBTORCH_HOME}/lib")

# collect(VARIABLE FOLDER...): their sources.
function(collect variable)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

collect(memory_sources src/core/memory src/libtorch/memory)
list(APPEND memory_sources src/core/huge_pages.cpp)
collect(core_sources src/core src/libtorch)
list(REMOVE_ITEM core_sources ${memory_sources})
include(tools/cmake/kernel-headers.cmake)
list(APPEND core_sources "${kernel_headers}")

# Only the allocator needs CUDA's headers. The kernels are compiled at run time.
if(TORCHMEM_CUDA)
  find_path(CUDA_INCLUDE cuda_runtime_api.h PATHS ENV CUDA_HOME /usr/local/cuda
    PATH_SUFFIXES include targets/x86_64-linux/include REQUIRED)
  find_library(CUDA_RUNTIME NAMES cudart libcudart.so.12 libcudart.so.13
    HINTS "${LIBTORCH_HOME}/lib" "${CUDA_INCLUDE}/../lib64" "${CUDA_INCLUDE}/../lib" REQUIRED)
  target_include_directories(libtorch SYSTEM INTERFACE ${CUDA_INCLUDE})
  target_link_libraries(libtorch INTERFACE c10_cuda "${CUDA_RUNTIME}")
  list(FILTER memory_sources EXCLUDE REGEX "/no_cuda\\.cpp$")
else()
  list(FILTER memory_sources EXCLUDE REGEX "/cuda/")
  list(APPEND memory_sources src/lantern/library.cpp src/lantern/counters/cuda.cpp)
endif()

add_library(torchmem_memory STATIC ${memory_sources})
target_include_directories(torchmem_memory PUBLIC src)
target_compile_options(torchmem_memory PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(torchmem_memory PUBLIC libtorch ${CMAKE_DL_LIBS})

add_library(torchmem_core STATIC ${core_sources})
target_link_libraries(torchmem_core PUBLIC torchmem_memory)
find_package(Threads REQUIRED)
target_link_libraries(torchmem_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Loading libtorch_cuda is what registers the CUDA operators, although no symbol of it is used.
add_library(torchmem_program INTERFACE)
target_link_libraries(torchmem_program INTERFACE torchmem_core
  $<$<BOOL:${TORCHMEM_CUDA}>:-Wl,--allow-shlib-undefined,--push-state,--no-as-needed,-ltorch_cuda,--pop-state>)

add_executable(torchmem_bench inst/bench/worker.cpp)
target_link_libraries(torchmem_bench PRIVATE torchmem_program)

add_executable(torchmem_check tests/cpp/device_check.cpp tests/cpp/reference.cpp)
target_link_libraries(torchmem_check PRIVATE torchmem_program)

add_executable(torchmem_peak inst/bench/peak.cpp src/core/threads.cpp src/core/borrowed_team.cpp)
target_include_directories(torchmem_peak PRIVATE src)
target_link_libraries(torchmem_peak PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

if(TORCHMEM_TESTS)
  add_subdirectory(tests/cpp)
  if(TORCHMEM_CUDA)
    add_subdirectory(tests/cuda)
  endif()
endif()
