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

template <class Cell>
constexpr GateFunctions gate_functions() {
  return {plane_forward<Cell>, plane_backward<Cell>, row_forward<Cell>,
          row_backward<Cell>,  tile_forward<Cell>,   tile_backward<Cell>};
}

template <class... Cell>
const GateFunctions& gates_among(CellList<Cell...> /*cells*/, const CellSpec& spec) {
  static constexpr GateFunctions kAll[][2] = {
      {gate_functions<VecCell<Cell, false>>(), gate_functions<VecCell<Cell, true>>()}...};
  return kAll[spec.kind][spec.is_smooth() ? 1 : 0];
}

inline const GateFunctions& find_gates(const CellSpec& spec) { return gates_among(Cells{}, spec); }

// Evaluated at compile time: no code of a wider instruction set runs as the library loads.
constexpr CpuKernels kernel_table(const char* isa) {
  return {isa,
          kLanes,
          gemm,
          dot_products,
          find_gates,
          multiply,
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
