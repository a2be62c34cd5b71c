// The gates of a Winograd tile, with hidden units across the lanes. They run between the tile's
// transform and memory, so their pre-activations never leave the first-level cache.
//
// A vector with fewer units than lanes has its gates packed, so that the products waste no columns.
// Its spare lanes then carry the next gate's values, and what they compute is never used.
#pragma once

#include "core/kernels/simd/gates.h"

namespace torchmem::kernels {
namespace {

constexpr Index kGateRow = Index{kGates} * kLanes;

struct EveryLane {
  TORCHMEM_INLINE Vec operator()(Vec value) const { return value; }
};

TORCHMEM_INLINE Gates<VecMath> load_gates(const float* from, Index units) {
  return {load(from), load(from + units), load(from + 2 * units), load(from + 3 * units)};
}

// h has a loop of its own. In one loop, each pixel would be a chain too long for the processor to
// overlap with the next ones.
inline void tile_forward(const TileGates& tile) {
  const TileGates t = tile;  // a copy, which the stores below cannot alias
  const Gates<VecMath> bias = load_gates(t.bias, t.units);
  const bool bypass = t.bypass_cache && reinterpret_cast<std::uintptr_t>(t.tape) % sizeof(Vec) == 0;
  float* entry = t.tape;
  for (Index row = 0; row < t.rows; ++row) {
    for (Index col = 0; col < t.cols; ++col) {
      float* z = t.z + row * t.z_row + col * kGateRow;
      const Index at = row * t.row_stride + col * t.col_stride;
      const Gates<VecMath> sum = load_gates(z, t.units);
      store(z, advance_cell({sum.i + bias.i, sum.f + bias.f, sum.o + bias.o, sum.g + bias.g},
                            t.peepholes, t.c + at, entry, bypass));
      if (entry != nullptr) entry += kTapeEntry;
    }
  }
  for (Index row = 0; row < t.rows; ++row) {
    for (Index col = 0; col < t.cols; ++col) {
      const Index at = row * t.row_stride + col * t.col_stride;
      store(t.h + at,
            hidden_of<VecMath>(load(t.z + row * t.z_row + col * kGateRow), load(t.c + at)));
    }
  }
}

inline void tile_backward(const TileGates& tile) {
  constexpr Index kTapeLead = 2048;  // floats, over which the tape is fetched ahead
  const TileGates t = tile;
  const float* entry = t.tape;
  for (Index row = 0; row < t.rows; ++row) {
    for (Index col = 0; col < t.cols; ++col, entry += kTapeEntry) {
      TORCHMEM_UNROLL
      for (Index at = 0; at < kTapeEntry; at += kCacheLine) prefetch_far(entry + kTapeLead + at);
      const Index at = row * t.row_stride + col * t.col_stride;
      const Gates<VecMath> grad =
          rewind_cell(entry, t.peepholes, load(t.h + at), t.c + at, t.dpeepholes, EveryLane{});
      float* dz = t.z + row * t.z_row + col * kGateRow;
      store(dz, grad.i);
      store(dz + t.units, grad.f);
      store(dz + 2 * t.units, grad.o);
      store(dz + 3 * t.units, grad.g);
    }
  }
}

}  // namespace
}  // namespace torchmem::kernels
