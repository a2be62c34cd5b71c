// The gate equations on vectors, and the tape that links forward to backward.
#pragma once

#include "core/kernels/gate_math.h"
#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

struct VecMath {
  using Value = Vec;

  // exp(x) - 1, with a small relative error near zero too. NaN passes through.
  TORCHMEM_INLINE static Vec expm1(Vec x) {
    constexpr float kBound = 80.0F;  // both activations are flat long before this
    constexpr float kRounder =
        12582912.0F;  // 1.5 * 2^23: adding it leaves an integer in the low bits
    x = x > kBound ? splat(kBound) : x;
    x = x < -kBound ? splat(-kBound) : x;
    // x = n ln(2) + r, with ln(2) split in two so that r is exact.
    const Vec shifted = x * 1.44269504F + kRounder;
    const Vec n = shifted - kRounder;
    const Vec r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    Vec series = r * (1.0F / 720) + 1.0F / 120;
    series = series * r + 1.0F / 24;
    series = series * r + 1.0F / 6;
    series = series * r + 0.5F;
    const Vec scale = reinterpret_cast<Vec>((reinterpret_cast<Bits>(shifted) + 127U) << 23U);
    return scale * (series * r * r + r) + (scale - 1.0F);
  }

  TORCHMEM_INLINE static Vec sigmoid(Vec x) { return 1.0F / (2.0F + expm1(-x)); }

  TORCHMEM_INLINE static Vec tanh(Vec x) {
    const Vec e = expm1(x + x);
    return e / (e + 2.0F);
  }
};

constexpr Index kTapeEntry = Index{kTapeValues} * kLanes;

// The peepholes' weights, [kPeepholes][lanes], are null for a layer without them.
TORCHMEM_INLINE Peepholes<VecMath> load_peepholes(const float* from) {
  return {load(from), load(from + kLanes), load(from + Index{2} * kLanes)};
}

// Steps the cell at `c`, records the step at `tape` unless that is null, and returns h.
TORCHMEM_INLINE Vec advance_cell(const Gates<VecMath>& z, const float* peepholes, float* c,
                                 float* tape) {
  const Vec c_prev = load(c);
  GateOutput<VecMath> out;
  if (peepholes == nullptr) {
    out = gate_forward<VecMath>(z, c_prev, nullptr);
  } else {
    const Peepholes<VecMath> p = load_peepholes(peepholes);
    out = gate_forward(z, c_prev, &p);
  }
  store(c, out.c);
  if (tape != nullptr) {
    const Vec entry[kTapeValues] = {out.gates.i, out.gates.f, out.gates.o, out.gates.g, c_prev};
    TORCHMEM_UNROLL
    for (Index i = 0; i < kTapeValues; ++i) store(tape + i * kLanes, entry[i]);
  }
  return out.h;
}

// Takes the cell's gradient at `dc` one step back, adds to the peepholes' gradients, and returns
// the gates'. `keep` blanks the lanes that hold no pixel.
template <class Keep>
TORCHMEM_INLINE Gates<VecMath> rewind_cell(const float* tape, const float* peepholes, Vec dh,
                                           float* dc, float* dpeepholes, const Keep& keep) {
  Vec entry[kTapeValues];
  TORCHMEM_UNROLL
  for (Index i = 0; i < kTapeValues; ++i) entry[i] = load(tape + i * kLanes);
  const Gates<VecMath> gates{entry[0], entry[1], entry[2], entry[3]};
  GateGradient<VecMath> grad;
  if (peepholes == nullptr) {
    grad = gate_backward<VecMath>(gates, entry[4], nullptr, dh, load(dc));
  } else {
    const Peepholes<VecMath> p = load_peepholes(peepholes);
    grad = gate_backward(gates, entry[4], &p, dh, load(dc));
    const Peepholes<VecMath> sum = load_peepholes(dpeepholes);
    const Peepholes<VecMath> share = peephole_gradient(gates, entry[4], grad.dz);
    store(dpeepholes, sum.i + keep(share.i));
    store(dpeepholes + kLanes, sum.f + keep(share.f));
    store(dpeepholes + Index{2} * kLanes, sum.o + keep(share.o));
  }
  store(dc, grad.dc_prev);
  return {keep(grad.dz.i), keep(grad.dz.f), keep(grad.dz.o), keep(grad.dz.g)};
}

}  // namespace
}  // namespace torchmem::kernels
