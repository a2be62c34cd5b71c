// Holds what torchmem declares of the driver and of NVRTC against NVIDIA's own headers.
#include <cuda.h>
#include <nvrtc.h>

#include <type_traits>

#include "core/cuda/libraries.h"

namespace {

// Whether two types are passed alike. Handles are pointers to anything, and enums are ints.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (!std::is_pointer_v<Ours> || !std::is_pointer_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  } else if constexpr (std::is_void_v<std::remove_pointer_t<Ours>>) {
    return true;
  } else {
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  }
}

template <class Status, class... Ours, class... Theirs>
constexpr bool agree(int (*)(Ours...), Status (*)(Theirs...)) {
  return alike<int, Status>() && (alike<Ours, Theirs>() && ...);
}

#define AGREES(name, ...) \
  static_assert(agree(static_cast<int (*)(__VA_ARGS__)>(nullptr), decltype(&name){}));
TORCHMEM_DRIVER_FUNCTIONS(AGREES)
TORCHMEM_GRAPH_FUNCTIONS(AGREES)
TORCHMEM_NVRTC_FUNCTIONS(AGREES)

using namespace torchmem::cuda;
static_assert(kProcessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kSharedPerProcessor == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
static_assert(kMostSharedPerBlock == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kMostDynamicShared == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);

#define SAME_PLACE(ours, theirs) \
  static_assert(offsetof(KernelNode, ours) == offsetof(CUDA_KERNEL_NODE_PARAMS, theirs))
SAME_PLACE(function, func);
SAME_PLACE(blocks, gridDimX);
SAME_PLACE(threads, blockDimX);
SAME_PLACE(shared_bytes, sharedMemBytes);
SAME_PLACE(arguments, kernelParams);
SAME_PLACE(extra, extra);
SAME_PLACE(kernel, kern);
SAME_PLACE(context, ctx);

}  // namespace
