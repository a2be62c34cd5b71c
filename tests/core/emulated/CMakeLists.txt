# The CUDA kernels and their launch code, on the driver of the simulated card.
add_tests(kernel LIBRARIES problems -Wl,--no-as-needed card_driver card_nvrtc)
target_sources(kernel_tests PRIVATE machine.cpp)
