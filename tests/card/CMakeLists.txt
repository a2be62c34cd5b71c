# Builds the simulated card into CARD_HOME, a LibTorch folder that tools/dev/card.sh lays out.
cmake_minimum_required(VERSION 3.24)
project(card LANGUAGES C CXX)

set(CARD_HOME "" CACHE PATH "A LibTorch with c10_cuda, and no libtorch_cuda")
set(CUDA_INCLUDE "" CACHE PATH "The folder of cuda_runtime_api.h")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CARD_HOME}/lib")
add_compile_options(-O1 -Wall -Wextra)
include_directories(SYSTEM "${CUDA_INCLUDE}" "${CARD_HOME}/include")
link_directories("${CARD_HOME}/lib")

add_library(cudart SHARED runtime.cpp stubs.c)
set_target_properties(cudart PROPERTIES SOVERSION 12)
target_link_options(cudart PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime.map")

add_library(card_machine ALIAS cudart)
add_subdirectory(driver)

add_library(torch_cuda SHARED hooks.cpp interface.cpp operators.cpp tensors.cpp)
target_include_directories(torch_cuda PRIVATE ../../src)
target_link_libraries(torch_cuda PRIVATE cudart card_libraries c10_cuda torch_cpu c10)
