# The stand-ins for NVIDIA's driver and NVRTC, under the names by which torchmem loads them. The
# target `card_machine` must define what ../card.h declares.
add_library(card_driver SHARED driver.cpp emulator.cpp fiber.cpp kernels.cpp)
set_target_properties(card_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(card_driver PRIVATE card_machine)
target_link_options(card_driver PRIVATE "LINKER:-Bsymbolic")
if(NOT TORCHMEM_SANITIZE)
  target_compile_options(card_driver PRIVATE -O2)
endif()

add_library(card_nvrtc SHARED nvrtc.cpp)
set_target_properties(card_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 12)

foreach(target card_driver card_nvrtc)
  target_include_directories(${target} PRIVATE ../../../src)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
endforeach()

# Whatever links to this has both loaded, although it uses no symbol of theirs.
add_library(card_libraries INTERFACE)
target_link_libraries(card_libraries INTERFACE
  -Wl,--push-state,--no-as-needed card_driver card_nvrtc -Wl,--pop-state)
