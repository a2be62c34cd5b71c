// Four lanes in the compiler's own vector types: SSE2 on x86-64, NEON on Arm.
#include <utility>

#include "core/kernels/targets.h"

#ifdef TORCHMEM_X86
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define TORCHMEM_LANES 4
#if defined(__aarch64__)
#define TORCHMEM_REGISTERS 32
#else
#define TORCHMEM_REGISTERS 16
#endif
#include "core/kernels/simd/table.h"

namespace torchmem::kernels {
constexpr CpuKernels kPortableKernels = kernel_table("portable");
}
