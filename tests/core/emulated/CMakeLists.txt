# The CUDA kernels and their launch code, on the driver of the simulated card.
add_library(card_machine SHARED machine.cpp)
add_subdirectory(../../card/driver driver)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
add_executable(kernel_tests ${test_sources})
target_link_libraries(kernel_tests PRIVATE test_support card_libraries card_machine)
