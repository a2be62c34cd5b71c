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

template <class Cell>
void plane_forward(const CellSpec& spec, const PlaneGates& planes) {
  const Cell cell(spec);
  const PlaneGates p = planes;  // a copy, which the stores below cannot alias
  for (Index v = 0; v < p.vectors; ++v) {
    const Index at = v * kLanes;
    Vec z[kColumns];
    load_each(z, p.z + at, p.z_gate);
    float* entry = p.tape != nullptr ? p.tape + v * Cell::kTapeEntry : nullptr;
    store(p.h + at, cell.advance(z, p.peepholes, p.c + at, entry, false));
  }
  // A loop of its own, for the reason that tiles.h gives.
  for (Index at = 0; at < p.vectors * kLanes; at += kLanes) {
    store(p.h + at, OnGrid{load(p.mask + at)}(cell.output(load(p.h + at), load(p.c + at))));
  }
}

template <class Cell>
void plane_backward(const CellSpec& spec, const PlaneGates& planes) {
  const Cell cell(spec);
  const PlaneGates p = planes;
  for (Index v = 0; v < p.vectors; ++v) {
    const Index at = v * kLanes;
    cell.rewind(p, at, p.tape + v * Cell::kTapeEntry, p.z + at, p.z_gate,
                OnGrid{load(p.mask + at)});
  }
}

}  // namespace
}  // namespace torchmem::kernels
