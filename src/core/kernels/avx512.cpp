#include <utility>

#include "core/kernels/targets.h"

#ifdef TORCHMEM_X86
#include <immintrin.h>

TORCHMEM_TARGET_BEGIN("avx512f,avx512dq,avx2,fma")
#define TORCHMEM_LANES 16
#define TORCHMEM_REGISTERS 32
#include "core/kernels/simd/table.h"
TORCHMEM_TARGET_END

namespace torchmem::kernels {
constexpr CpuKernels kAvx512Kernels = kernel_table("avx512");
}
#endif
