#include <utility>

#include "core/kernels/targets.h"

#ifdef TORCHMEM_X86
#include <immintrin.h>

TORCHMEM_TARGET_BEGIN("avx2,fma")
#define TORCHMEM_LANES 8
#define TORCHMEM_REGISTERS 16
#include "core/kernels/simd/table.h"
TORCHMEM_TARGET_END

namespace torchmem::kernels {
constexpr CpuKernels kAvx2Kernels = kernel_table("avx2");
}
#endif
