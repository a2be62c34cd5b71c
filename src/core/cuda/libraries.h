// NVIDIA's driver and its compiler NVRTC, loaded on demand, so that no build needs a toolkit.
// tests/card/interface.cpp holds these declarations against NVIDIA's own.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/error.h"

namespace torchmem::cuda {

// A library is missing, or has refused something.
class Failure : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Failure(const Parts&... parts) : std::runtime_error(concatenate(parts...)) {}
};

// Each function returns a status, which is zero for success.
#define TORCHMEM_DRIVER_FUNCTIONS(X)                                                             \
  X(cuInit, unsigned)                                                                            \
  X(cuGetErrorString, int, const char**)                                                         \
  X(cuDeviceGet, int*, int)                                                                      \
  X(cuDeviceGetName, char*, int, int)                                                            \
  X(cuDeviceGetAttribute, int*, int, int)                                                        \
  X(cuDevicePrimaryCtxRetain, void**, int)                                                       \
  X(cuCtxPushCurrent_v2, void*)                                                                  \
  X(cuCtxPopCurrent_v2, void**)                                                                  \
  X(cuMemGetInfo_v2, std::size_t*, std::size_t*)                                                 \
  X(cuModuleLoadData, void**, const void*)                                                       \
  X(cuModuleGetFunction, void**, void*, const char*)                                             \
  X(cuFuncSetAttribute, void*, int, int)                                                         \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    void*, void**, void**)                                                                       \
  X(cuEventCreate, void**, unsigned)                                                             \
  X(cuEventRecord, void*, void*)                                                                 \
  X(cuEventSynchronize, void*)                                                                   \
  X(cuEventElapsedTime, float*, void*, void*)                                                    \
  X(cuEventDestroy_v2, void*)

// CUDA_KERNEL_NODE_PARAMS.
struct KernelNode {
  void* function;
  unsigned blocks[3], threads[3], shared_bytes;
  void **arguments, **extra;
  void *kernel, *context;
};

// From the driver of CUDA 12 on.
#define TORCHMEM_GRAPH_FUNCTIONS(X)                                                     \
  X(cuGraphCreate, void**, unsigned)                                                    \
  X(cuGraphAddKernelNode_v2, void**, void*, void* const*, std::size_t,                  \
    const torchmem::cuda::KernelNode*)                                                  \
  X(cuGraphInstantiateWithFlags, void**, void*, unsigned long long)                     \
  X(cuGraphExecKernelNodeSetParams_v2, void*, void*, const torchmem::cuda::KernelNode*) \
  X(cuGraphLaunch, void*, void*)                                                        \
  X(cuGraphExecDestroy, void*)                                                          \
  X(cuGraphDestroy, void*)

#define TORCHMEM_NVRTC_FUNCTIONS(X)                                                \
  X(nvrtcVersion, int*, int*)                                                      \
  X(nvrtcGetNumSupportedArchs, int*)                                               \
  X(nvrtcGetSupportedArchs, int*)                                                  \
  X(nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*, \
    const char* const*)                                                            \
  X(nvrtcDestroyProgram, void**)                                                   \
  X(nvrtcCompileProgram, void*, int, const char* const*)                           \
  X(nvrtcGetProgramLogSize, void*, std::size_t*)                                   \
  X(nvrtcGetProgramLog, void*, char*)                                              \
  X(nvrtcGetCUBINSize, void*, std::size_t*)                                        \
  X(nvrtcGetCUBIN, void*, char*)                                                   \
  X(nvrtcGetPTXSize, void*, std::size_t*)                                          \
  X(nvrtcGetPTX, void*, char*)

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TORCHMEM_POINTER(name, ...) int (*name)(__VA_ARGS__);
struct Driver {
  TORCHMEM_DRIVER_FUNCTIONS(TORCHMEM_POINTER)
};
struct GraphDriver {
  TORCHMEM_GRAPH_FUNCTIONS(TORCHMEM_POINTER)
};
struct Nvrtc {
  TORCHMEM_NVRTC_FUNCTIONS(TORCHMEM_POINTER)
};
#undef TORCHMEM_POINTER

// For cuDeviceGetAttribute().
inline constexpr int kProcessorCount = 16;
inline constexpr int kCapabilityMajor = 75;
inline constexpr int kCapabilityMinor = 76;
inline constexpr int kSharedPerProcessor = 81;
inline constexpr int kMostSharedPerBlock = 97;
// For cuFuncSetAttribute().
inline constexpr int kMostDynamicShared = 8;

// Each throws a Failure if the library cannot be had.
const Driver& driver();
const GraphDriver& graph_driver();
const Nvrtc& nvrtc();

// Throws a Failure, "the driver refused to `what`", unless `status` is zero.
void check_driver(int status, const char* what);

// Files of NVRTC to try before the system's search path. One of its builtins is loaded too, and
// must come before the NVRTC that needs it. This has no effect once NVRTC is loaded.
void suggest_nvrtc(std::vector<std::string> files);

// The stream that torch is using for this card on this thread.
void* current_stream(int device);

}  // namespace torchmem::cuda
