add_library(problems STATIC problem.cpp)
target_link_libraries(problems PUBLIC torchmem_core torchmem_reference)

add_tests(core LIBRARIES problems)
