// The matrix products behind all three convolutions, tiled for the register file.
#pragma once

#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr Index kDepthBlock = 128;  // keeps a panel of B in the first-level cache

// Here `g.ahead[i].size` is how far to move on with each step of the depth.
template <int kRows, int kVectors, bool kIndirect>
void gemm_tile(const Gemm& g) {
  Vec sum[kRows][kVectors];
  TORCHMEM_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TORCHMEM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sum[r][v] = Vec{};
      __builtin_prefetch(g.c + r * g.c_row + v * g.c_vector, 1);
    }
  }
  const float* a = g.a;
  for (Index k = 0; k < g.depth; ++k, a += g.a_depth) {
    const float* b_row = g.b + (kIndirect ? g.b_offsets[k] : k * g.b_depth);
    if constexpr (!kIndirect) {
      prefetch_far(g.ahead[0].data + k * g.ahead[0].size);
      prefetch_far(g.ahead[1].data + k * g.ahead[1].size);
    }
    Vec b[kVectors];
    TORCHMEM_UNROLL
    for (int v = 0; v < kVectors; ++v) b[v] = load(b_row + v * g.b_vector);
    TORCHMEM_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = splat(a[r * g.a_row]);
      TORCHMEM_UNROLL
      for (int v = 0; v < kVectors; ++v) sum[r][v] += factor * b[v];
    }
  }
  float* const c = g.c;
  const Index c_row = g.c_row;
  const Index c_vector = g.c_vector;
  const bool accumulate = g.accumulate;
  TORCHMEM_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TORCHMEM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* to = c + r * c_row + v * c_vector;
      store(to, accumulate ? load(to) + sum[r][v] : sum[r][v]);
    }
  }
}

// Runs the instantiation that matches `g`'s rows and vectors.
template <bool kIndirect, int kRows = kTileRows, int kVectors = kTileVectors>
TORCHMEM_INLINE void gemm_any_tile(const Gemm& g) {
  if constexpr (kRows > 1) {
    if (g.rows < kRows) return gemm_any_tile<kIndirect, kRows - 1, kVectors>(g);
  }
  if constexpr (kVectors > 1) {
    if (g.vectors < kVectors) return gemm_any_tile<kIndirect, kRows, kVectors - 1>(g);
  }
  gemm_tile<kRows, kVectors, kIndirect>(g);
}

// The size of the next piece of `left`. The last two pieces share what remains, as a sliver would
// leave the multipliers idle.
TORCHMEM_INLINE Index next_piece(Index left, Index most) {
  if (left <= most) return left;
  return left < 2 * most ? (left + 1) / 2 : most;
}

inline void gemm(const Gemm& g) {
  if (g.vectors == 0) return;
  Gemm tile = g;
  const Index steps = (g.rows + kTileRows - 1) / kTileRows *
                      ((g.vectors + kTileVectors - 1) / kTileVectors) * g.depth;
  for (Ahead& ahead : tile.ahead) {
    ahead = {ahead.size > 0 ? ahead.data : g.a,
             smaller((ahead.size + steps - 1) / steps, kCacheLine)};
  }
  for (Index v = 0; v < g.vectors; v += tile.vectors) {
    tile.vectors = next_piece(g.vectors - v, kTileVectors);
    for (Index k = 0; k < g.depth; k += tile.depth) {
      tile.depth = next_piece(g.depth - k, kDepthBlock);
      tile.accumulate = g.accumulate || k > 0;
      tile.b = g.b + v * g.b_vector + k * g.b_depth;
      for (Index r = 0; r < g.rows; r += tile.rows) {
        tile.rows = next_piece(g.rows - r, kTileRows);
        tile.a = g.a + r * g.a_row + k * g.a_depth;
        tile.c = g.c + r * g.c_row + v * g.c_vector;
        if (g.b_offsets != nullptr) {
          tile.b_offsets = g.b_offsets + k;
          gemm_any_tile<true>(tile);
        } else {
          gemm_any_tile<false>(tile);
          for (Ahead& ahead : tile.ahead) ahead.data += ahead.size * tile.depth;
        }
      }
    }
  }
}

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
