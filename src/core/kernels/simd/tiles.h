// The gates of a Winograd tile, with hidden units across the lanes. They run between the tile's
// transform and memory, so their pre-activations never leave the first-level cache.
//
// A vector with fewer units than lanes has its gates packed, so that the products waste no columns.
// Its spare lanes then carry the next gate's values, and what they compute is never used.
#pragma once

#include "core/kernels/simd/gates.h"

namespace torchmem::kernels {
namespace {

constexpr Index kGateRow = Index{kColumns} * kLanes;

struct EveryLane {
  TORCHMEM_INLINE Vec operator()(Vec value) const { return value; }
};

// h has a loop of its own. In one loop, each pixel would be a chain too long for the processor to
// overlap with the next ones.
template <class Cell>
void tile_forward(const CellSpec& spec, const TileGates& tile) {
  const Cell cell(spec);
  const TileGates t = tile;  // a copy, which the stores below cannot alias
  Vec bias[kColumns];
  load_each(bias, t.bias, t.units);
  const bool bypass = t.bypass_cache && reinterpret_cast<std::uintptr_t>(t.tape) % sizeof(Vec) == 0;
  float* entry = t.tape;
  for (Index row = 0; row < t.rows; ++row) {
    for (Index col = 0; col < t.cols; ++col) {
      float* z = t.z + row * t.z_row + col * kGateRow;
      const Index at = row * t.row_stride + col * t.col_stride;
      Vec sums[kColumns];
      TORCHMEM_UNROLL
      for (Index i = 0; i < kColumns; ++i) sums[i] = load(z + i * t.units) + bias[i];
      store(z, cell.advance(sums, t.peepholes, t.c + at, entry, bypass));
      if (entry != nullptr) entry += Cell::kTapeEntry;
    }
  }
  for (Index row = 0; row < t.rows; ++row) {
    for (Index col = 0; col < t.cols; ++col) {
      const Index at = row * t.row_stride + col * t.col_stride;
      store(t.h + at, cell.output(load(t.z + row * t.z_row + col * kGateRow), load(t.c + at)));
    }
  }
}

template <class Cell>
void tile_backward(const CellSpec& spec, const TileGates& tile) {
  constexpr Index kTapeLead = 2048;  // floats, over which the tape is fetched ahead
  const Cell cell(spec);
  const TileGates t = tile;
  const float* entry = t.tape;
  for (Index row = 0; row < t.rows; ++row) {
    for (Index col = 0; col < t.cols; ++col, entry += Cell::kTapeEntry) {
      TORCHMEM_UNROLL
      for (Index at = 0; at < Cell::kTapeEntry; at += kCacheLine) {
        prefetch_far(entry + kTapeLead + at);
      }
      cell.rewind(t, row * t.row_stride + col * t.col_stride, entry,
                  t.z + row * t.z_row + col * kGateRow, t.units, EveryLane{});
    }
  }
}

}  // namespace
}  // namespace torchmem::kernels
