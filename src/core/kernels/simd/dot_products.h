// The planar algorithm's weight gradient: dot products of shifted planes, tiled for the registers.
#pragma once

#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

constexpr int kDotRows = 4;
constexpr int kDotColumns = kRegisters == 32 ? 6 : 3;

template <int kColumns>
void dot_tile(const DotProducts& d, Index row, Index column) {
  if constexpr (kColumns > 1) {
    if (d.columns - column < kColumns) return dot_tile<kColumns - 1>(d, row, column);
  }
  Vec sum[kColumns][kDotRows] = {};
  const float* b_rows[kColumns];
  TORCHMEM_UNROLL
  for (int k = 0; k < kColumns; ++k) b_rows[k] = d.b + d.b_offsets[column + k];
  const float* a = d.a + row * d.a_row;
  for (Index at = 0; at < d.vectors * kLanes; at += kLanes) {
    Vec b[kColumns];
    TORCHMEM_UNROLL
    for (int k = 0; k < kColumns; ++k) b[k] = load(b_rows[k] + at);
    TORCHMEM_UNROLL
    for (int r = 0; r < kDotRows; ++r) {
      const Vec factor = load(a + r * d.a_row + at);
      TORCHMEM_UNROLL
      for (int k = 0; k < kColumns; ++k) sum[k][r] += factor * b[k];
    }
  }
  TORCHMEM_UNROLL
  for (int k = 0; k < kColumns; ++k) {
    const Vec totals = sum_lanes(sum[k][0], sum[k][1], sum[k][2], sum[k][3]);
    TORCHMEM_UNROLL
    for (int r = 0; r < kDotRows; ++r) d.c[(row + r) * d.c_row + column + k] += totals[r];
  }
}

inline void dot_products(const DotProducts& d) {
  for (Index row = 0; row < d.rows; row += kDotRows) {
    for (Index column = 0; column < d.columns; column += kDotColumns) {
      dot_tile<kDotColumns>(d, row, column);
    }
  }
}

}  // namespace
}  // namespace torchmem::kernels
