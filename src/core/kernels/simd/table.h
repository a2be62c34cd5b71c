// Gathers one instruction set's kernels.
#pragma once

#include "core/kernels/simd/cook_toom.h"
#include "core/kernels/simd/dot_products.h"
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
          tile_forward,
          tile_backward,
          flush_writes,
          copy_rows,
          {TransfersOf<Float16>::table(), TransfersOf<BFloat16>::table(),
           TransfersOf<Float32>::table()},
          {CookToom<1, 1>::table(), CookToom<3, 2>::table(), CookToom<2, 3>::table(),
           CookToom<4, 3>::table(), CookToom<6, 3>::table(), CookToom<8, 3>::table(),
           CookToom<5, 4>::table(), CookToom<4, 5>::table(), CookToom<6, 5>::table(),
           CookToom<2, 7>::table(), CookToom<4, 7>::table()}};
}

}  // namespace
}  // namespace torchmem::kernels
