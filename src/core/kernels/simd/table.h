// Gathers one instruction set's kernels.
#pragma once

#include "core/kernels/simd/gemm.h"
#include "core/kernels/simd/layout.h"
#include "core/kernels/simd/planes.h"
#include "core/kernels/simd/rows.h"
#include "core/kernels/simd/tiles.h"

namespace torchmem::kernels {
namespace {

// Evaluated at compile time: no code of a wider instruction set runs as the library loads.
constexpr CpuKernels kernel_table(const char* isa) {
  return {isa,
          kLanes,
          gemm,
          dot_products,
          plane_forward,
          plane_backward,
          row_forward,
          row_backward,
          copy_rows,
          all_within,
          interleave,
          deinterleave,
          {Tiles<1, 1>::table(), Tiles<4, 3>::table(), Tiles<4, 5>::table(), Tiles<2, 7>::table()}};
}

}  // namespace
}  // namespace torchmem::kernels
