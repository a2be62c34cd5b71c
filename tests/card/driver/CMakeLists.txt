# The stand-ins for NVIDIA's driver and NVRTC, under the names by which torchmem loads them. Something else
# in the process must define what ../card.h declares.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/card")
include_directories(../../../src)

add_library(card_driver SHARED driver.cpp emulator.cpp fiber.cpp graphs.cpp kernels.cpp)
set_target_properties(card_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_options(card_driver PRIVATE ${unrolled_options})
target_link_options(card_driver PRIVATE "LINKER:-Bsymbolic")

add_library(card_builtins SHARED builtins.cpp)
set_target_properties(card_builtins PROPERTIES OUTPUT_NAME nvrtc-builtins SOVERSION 12.8)

add_library(card_nvrtc SHARED nvrtc.cpp)
set_target_properties(card_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 12)
target_link_options(card_nvrtc PRIVATE "LINKER:-rpath,$ORIGIN")
target_link_libraries(card_nvrtc PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(card_nvrtc card_builtins)
