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

  template <int kCount>
  TORCHMEM_INLINE void get_each(Vec (&parts)[kCount], const float* row) const {
    TORCHMEM_UNROLL
    for (int i = 0; i < kCount; ++i) parts[i] = get(row, i);
  }

  TORCHMEM_INLINE void put(float* row, Index part, Vec value) const {
    float* to = row + part * hidden + first;
    if (count == kLanes) return store(to, value);
    for (Index i = 0; i < count; ++i) to[i] = value[i];
  }
};

template <class Vectors, class Cell = typename Vectors::Cell>
void row_forward(const CellSpec& spec, const RowGates& row) {
  const Vectors cell(spec);
  for (Index first = 0; first < row.hidden; first += kLanes) {
    const Units u{first, smaller(kLanes, row.hidden - first), row.hidden};
    Vec z[kColumns];
    TORCHMEM_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      z[i] = u.get(row.z, i) + u.get(row.addend, i) + u.get(row.bias, i);
    }
    Vec p[kPeepholes];
    u.get_each(p, row.peepholes);
    const CellStep<VecMath> step =
        Cell::forward(cell.activations, z, u.get(row.c, 0), row.peepholes != nullptr ? p : nullptr);
    u.put(row.c, 0, step.c);
    u.put(row.h, 0, cell.output(step.output_gate, step.c));
    if (row.tape == nullptr) continue;
    for (int i = 0; i < Cell::kTapeValues; ++i) u.put(row.tape, i, step.tape[i]);
  }
}

template <class Vectors, class Cell = typename Vectors::Cell>
void row_backward(const CellSpec& spec, const RowGates& row) {
  const Vectors cell(spec);
  for (Index first = 0; first < row.hidden; first += kLanes) {
    const Units u{first, smaller(kLanes, row.hidden - first), row.hidden};
    Vec tape[Cell::kTapeValues];
    Vec p[kPeepholes];
    u.get_each(tape, row.tape);
    u.get_each(p, row.peepholes);
    const CellGradient<VecMath> gradient = Cell::backward(
        cell.activations, tape, u.get(row.h_before, 0), row.peepholes != nullptr ? p : nullptr,
        u.get(row.h, 0) + u.get(row.addend, 0), u.get(row.c, 0));
    u.put(row.c, 0, gradient.dc);
    for (int i = 0; i < kColumns; ++i) u.put(row.z, i, gradient.dz[i]);
  }
}

}  // namespace
}  // namespace torchmem::kernels
