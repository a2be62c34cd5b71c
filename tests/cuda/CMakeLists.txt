add_tests(card LIBRARIES torchmem_cuda libtorch_cuda torchmem_cases PROPERTIES ENVIRONMENT TORCHMEM_CARDS=2)
# The card's allocator has other headers than the LibTorch beside Catch2.
target_include_directories(card_tests SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/card/include")
target_compile_definitions(card_tests PRIVATE CATCH_CONFIG_EXTERNAL_INTERFACES)

add_test(NAME "card/the device check on cuDNN's path" COMMAND torchmem_cuda_check cuda 30 all cudnn)
add_test(NAME "card/the device check on the fused kernels" COMMAND torchmem_cuda_check cuda 3 all fused)
set_tests_properties("card/the device check on cuDNN's path" "card/the device check on the fused kernels"
  PROPERTIES LABELS card ENVIRONMENT TORCHMEM_CARD_SM=86)
add_test(NAME "card/the device check of spilling" COMMAND torchmem_cuda_check cuda 512 spilling)
set_tests_properties("card/the device check of spilling" PROPERTIES LABELS card)
