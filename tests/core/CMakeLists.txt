add_library(problems STATIC problem.cpp)
target_link_libraries(problems PUBLIC torchmem_core torchmem_reference)

add_library(replay STATIC replay.cpp)
target_link_libraries(replay PUBLIC torchmem_core)
target_compile_definitions(replay PRIVATE TORCHMEM_TRACES="${PROJECT_SOURCE_DIR}/inst/bench/traces")

add_tests(core LIBRARIES problems replay)
