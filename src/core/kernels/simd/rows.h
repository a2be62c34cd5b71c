// Gates on channels-last rows, for layers whose convolutions are ATen's.
#pragma once

#include "core/kernels/simd/gates.h"

namespace torchmem::kernels {
namespace {

// One vector of a row's hidden units, of which the last may be partly filled.
struct Units {
  Index first, count, hidden;

  // From block `part` of `hidden` floats in `row`. A null `row` reads as zeros.
  TORCHMEM_INLINE Vec get(const float* row, Index part) const {
    Vec value{};
    if (row == nullptr) return value;
    const float* from = row + part * hidden + first;
    if (count == kLanes) return load(from);
    for (Index i = 0; i < count; ++i) value[i] = from[i];
    return value;
  }

  TORCHMEM_INLINE void put(float* row, Index part, Vec value) const {
    float* to = row + part * hidden + first;
    if (count == kLanes) return store(to, value);
    for (Index i = 0; i < count; ++i) to[i] = value[i];
  }
};

inline void row_forward(const RowGates& row) {
  for (Index first = 0; first < row.hidden; first += kLanes) {
    const Units u{first, smaller(kLanes, row.hidden - first), row.hidden};
    Vec z[kGates];
    TORCHMEM_UNROLL
    for (int g = 0; g < kGates; ++g)
      z[g] = u.get(row.z, g) + u.get(row.addend, g) + u.get(row.bias, g);
    const Peepholes<VecMath> p{u.get(row.peepholes, 0), u.get(row.peepholes, 1),
                               u.get(row.peepholes, 2)};
    const Vec c_prev = u.get(row.c, 0);
    const auto out = gate_forward<VecMath>({z[0], z[1], z[2], z[3]}, c_prev,
                                           row.peepholes != nullptr ? &p : nullptr);
    u.put(row.c, 0, out.c);
    u.put(row.h, 0, out.h);
    if (row.tape == nullptr) continue;
    const Vec entry[kTapeValues] = {out.gates.i, out.gates.f, out.gates.o, out.gates.g, c_prev};
    for (int i = 0; i < kTapeValues; ++i) u.put(row.tape, i, entry[i]);
  }
}

inline void row_backward(const RowGates& row) {
  for (Index first = 0; first < row.hidden; first += kLanes) {
    const Units u{first, smaller(kLanes, row.hidden - first), row.hidden};
    const Peepholes<VecMath> p{u.get(row.peepholes, 0), u.get(row.peepholes, 1),
                               u.get(row.peepholes, 2)};
    const auto grad = gate_backward<VecMath>(
        {u.get(row.tape, 0), u.get(row.tape, 1), u.get(row.tape, 2), u.get(row.tape, 3)},
        u.get(row.tape, 4), row.peepholes != nullptr ? &p : nullptr,
        u.get(row.h, 0) + u.get(row.addend, 0), u.get(row.c, 0));
    u.put(row.c, 0, grad.dc_prev);
    const Vec dz[kGates] = {grad.dz.i, grad.dz.f, grad.dz.o, grad.dz.g};
    for (int g = 0; g < kGates; ++g) u.put(row.z, g, dz[g]);
  }
}

}  // namespace
}  // namespace torchmem::kernels
