// Gates with pixels across the lanes, which fills every lane at any hidden size.
#pragma once

#include "core/kernels/simd/gates.h"

namespace torchmem::kernels {
namespace {

// Selects rather than multiplies, so that the padding stays zero next to a NaN.
struct OnGrid {
  Vec mask;
  TORCHMEM_INLINE Vec operator()(Vec value) const { return mask > 0.0F ? value : Vec{}; }
};

inline void plane_forward(const PlaneGates& job) {
  const auto [vectors, mask, z, z_gate, h, c, tape, peepholes, unused] = job;
  for (Index v = 0; v < vectors; ++v) {
    const Index at = v * kLanes;
    const Gates<VecMath> gates{load(z + at), load(z + z_gate + at), load(z + 2 * z_gate + at),
                               load(z + 3 * z_gate + at)};
    float* entry = tape != nullptr ? tape + v * kTapeEntry : nullptr;
    store(h + at, advance_cell(gates, peepholes, c + at, entry, false));
  }
  // A loop of its own, for the reason that tiles.h gives.
  for (Index at = 0; at < vectors * kLanes; at += kLanes) {
    store(h + at, OnGrid{load(mask + at)}(hidden_of<VecMath>(load(h + at), load(c + at))));
  }
}

inline void plane_backward(const PlaneGates& job) {
  const auto [vectors, mask, z, z_gate, dh, dc, tape, peepholes, dpeepholes] = job;
  for (Index v = 0; v < vectors; ++v) {
    const Index at = v * kLanes;
    const Gates<VecMath> dz = rewind_cell(tape + v * kTapeEntry, peepholes, load(dh + at), dc + at,
                                          dpeepholes, OnGrid{load(mask + at)});
    store(z + at, dz.i);
    store(z + z_gate + at, dz.f);
    store(z + 2 * z_gate + at, dz.o);
    store(z + 3 * z_gate + at, dz.g);
  }
}

}  // namespace
}  // namespace torchmem::kernels
