# Builds the C++, its tests and its benchmark without R. R's own build of the package does not use this
# file: see configure. Without a LibTorch it builds src/core alone, which any compiler can.
cmake_minimum_required(VERSION 3.24)
project(torchmem LANGUAGES CXX)

set(LIBTORCH_HOME "" CACHE PATH "The folder with the include/ and lib/ of a LibTorch from 2.6 up")
set(TORCHMEM_SANITIZE "" CACHE STRING "For -fsanitize, such as address,undefined or thread")
option(TORCHMEM_CUDA "Build the programs for a GPU too. LibTorch must be one for CUDA" OFF)
set(TORCHMEM_CARD "" CACHE PATH "Build those for the simulated card, around the c10_cuda in this prefix")
option(TORCHMEM_TESTS "Build the tests, which need Catch2 2.13" ON)
option(CMAKE_UNITY_BUILD "Compile each target as one unit, which reads the headers once" ON)

set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-O2 -Wall -Wextra -Wno-missing-field-initializers) # R compiles with -O2
if(TORCHMEM_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${TORCHMEM_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TORCHMEM_SANITIZE})
endif()
if(MINGW)
  add_compile_options(-Wa,-muse-unaligned-vector-move) # tools/configure/compiler.R says why
  add_link_options(-static)
endif()

# collect(VARIABLE FOLDER...): their sources. One that defines a macro is compiled alone, as in
# tools/configure/units.R.
function(collect variable)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${ARGN})
  foreach(source ${sources})
    file(STRINGS ${source} macros REGEX "^#define")
    if(macros)
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)
include(tools/cmake/kernel-headers.cmake)
collect(core_sources src/core)
add_library(torchmem_core STATIC ${core_sources} "${kernel_headers}")
target_include_directories(torchmem_core PUBLIC src)
target_link_libraries(torchmem_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# UBSan's checks of every pointer double the cost of the unrolled kernels, and ASan finds the same faults.
set(unrolled_options "")
if(TORCHMEM_SANITIZE MATCHES address)
  set(unrolled_options -fno-sanitize=null,alignment,pointer-overflow,object-size -fno-sanitize-address-use-after-scope)
endif()
collect(kernel_sources src/core/kernels)
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS "${unrolled_options}")

add_executable(torchmem_peak EXCLUDE_FROM_ALL inst/bench/peak.cpp)
target_link_libraries(torchmem_peak PRIVATE torchmem_core)

# The float64 reference. It is slow enough without sanitizers.
add_library(torchmem_reference STATIC tests/core/reference.cpp)
target_include_directories(torchmem_reference PRIVATE src)
target_compile_options(torchmem_reference PRIVATE -O3 -fno-sanitize=all)

if(LIBTORCH_HOME)
  include(tools/cmake/libtorch.cmake)
endif()
if(TORCHMEM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
