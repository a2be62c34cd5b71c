# Builds src/core, its tests and its benchmark without R, against any LibTorch from 2.6 up.
# R's own build of the package does not use this file: see configure.
cmake_minimum_required(VERSION 3.24)
project(torchmem LANGUAGES CXX)

set(LIBTORCH_HOME "$ENV{LIBTORCH_HOME}" CACHE PATH "The folder with LibTorch's include/ and lib/")
set(TORCHMEM_SANITIZE "" CACHE STRING "For -fsanitize, such as address,undefined or thread")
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

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/core/*.cpp)
add_library(torchmem_core STATIC ${core_sources})
target_include_directories(torchmem_core PUBLIC src)
target_compile_options(torchmem_core
  PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>)
target_link_libraries(torchmem_core PUBLIC libtorch)
find_package(OpenMP)
if(OpenMP_CXX_FOUND)
  target_link_libraries(torchmem_core PUBLIC OpenMP::OpenMP_CXX)
endif()

add_executable(torchmem_bench inst/bench/worker.cpp)
target_link_libraries(torchmem_bench PRIVATE torchmem_core)

add_executable(torchmem_peak inst/bench/peak.cpp)
target_link_libraries(torchmem_peak PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

if(TORCHMEM_TESTS)
  add_subdirectory(tests/cpp)
endif()
