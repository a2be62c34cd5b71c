#include "core/kernels/targets.h"

namespace torchmem::kernels {

const std::vector<const CpuKernels*>& supported_kernels() {
  static const std::vector<const CpuKernels*> supported = [] {
    std::vector<const CpuKernels*> found;
#ifdef TORCHMEM_X86
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
        found.push_back(&kAvx512Kernels);
      }
      found.push_back(&kAvx2Kernels);
    }
#endif
    found.push_back(&kPortableKernels);
    return found;
  }();
  return supported;
}

}  // namespace torchmem::kernels
