// Compiles a stretch of source for a wider instruction set than the rest of the library.
//
// Pragmas do this, not compiler flags, so that no inline function from a standard header is ever
// emitted with instructions that the processor may lack. Include such headers before the stretch.
#pragma once

#include "core/kernels/cpu_kernels.h"

#if defined(__x86_64__)
#define TORCHMEM_X86 1
#endif

#define TORCHMEM_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
#define TORCHMEM_TARGET_BEGIN(features) \
  TORCHMEM_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TORCHMEM_TARGET_END TORCHMEM_PRAGMA(clang attribute pop)
#define TORCHMEM_UNROLL TORCHMEM_PRAGMA(unroll)
#else
#define TORCHMEM_TARGET_BEGIN(features) \
  TORCHMEM_PRAGMA(GCC push_options) TORCHMEM_PRAGMA(GCC target(features))
#define TORCHMEM_TARGET_END TORCHMEM_PRAGMA(GCC pop_options)
#define TORCHMEM_UNROLL TORCHMEM_PRAGMA(GCC unroll 16)
#endif

namespace torchmem::kernels {

extern const CpuKernels kAvx512Kernels;
extern const CpuKernels kAvx2Kernels;
extern const CpuKernels kPortableKernels;

}  // namespace torchmem::kernels
