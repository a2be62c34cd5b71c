# Tests src/core alone, with neither R nor LibTorch, so that any compiler can build it.
# tools/dev/platforms.sh does so for Windows, for Arm and with clang.
cmake_minimum_required(VERSION 3.24)
project(torchmem_core_tests LANGUAGES CXX)

set(TORCHMEM_SANITIZE "" CACHE STRING "For -fsanitize, such as address,undefined or thread")
set(optimisation -O2) # as R compiles it
if(TORCHMEM_SANITIZE)
  set(optimisation -O1)
  add_compile_options(-g1 -fsanitize=${TORCHMEM_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TORCHMEM_SANITIZE})
endif()

set(CMAKE_CXX_STANDARD 17)
get_filename_component(src "${PROJECT_SOURCE_DIR}/../../src" ABSOLUTE)

find_package(Threads REQUIRED)
# The header's own folder, which brings none of this machine's system headers into a cross build.
find_path(DOCTEST_INCLUDE doctest.h PATHS /usr/include PATH_SUFFIXES doctest REQUIRED)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS "${src}/core/*.cpp")
include(../../tools/cmake/kernel-headers.cmake)
add_library(core STATIC ${core_sources} "${kernel_headers}")
target_include_directories(core PUBLIC "${src}")
target_compile_options(core PUBLIC -Wall -Wextra -Wno-missing-field-initializers PRIVATE ${optimisation})
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # As in tools/configure/makevars.R, which says why.
  target_compile_options(core PRIVATE -Wa,-muse-unaligned-vector-move)
  target_link_options(core PUBLIC -static)
endif()

add_library(test_support OBJECT main.cpp problem.cpp reference.cpp)
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS ${optimisation})
target_include_directories(test_support SYSTEM PUBLIC "${DOCTEST_INCLUDE}")
target_link_libraries(test_support PUBLIC core)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
add_executable(core_tests ${test_sources})
target_link_libraries(core_tests PRIVATE test_support)

# These are built only when they are named.
add_subdirectory(nvrtc EXCLUDE_FROM_ALL)
# The emulator's fibers are written for one platform, and ThreadSanitizer cannot follow them.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64"
   AND NOT TORCHMEM_SANITIZE MATCHES "thread")
  add_subdirectory(emulated EXCLUDE_FROM_ALL)
endif()
