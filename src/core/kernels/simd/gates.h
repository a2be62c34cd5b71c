// The gate equations on vectors, and the tape that links forward to backward.
#pragma once

#include "core/kernels/gate_math.h"
#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

// Both activations end in a division, so exp() may be a ratio too, which takes half the work of a
// polynomial: exp(x) = 2^n (even + odd) / (even - odd), for functions of the fraction x / ln(2) -
// n.
struct VecMath {
  using Value = Vec;

  struct Split {
    Vec scale, fraction;  // 2^n, and at most a half
  };

  // Of exp(factor * x). Both activations are flat long before the bound.
  TORCHMEM_INLINE static Split split(Vec x, float factor) {
    constexpr float kBound = 80.0F;
    constexpr float kLog2E = 1.44269504F;
    // Adding 1.5 * 2^23 leaves an integer in the low bits, and 127 makes that a float's exponent.
    constexpr float kRounder = 12582912.0F + 127;
    x = clamp(x, kBound / (factor < 0 ? -factor : factor));
    const Vec shifted = x * (factor * kLog2E) + kRounder;
    return {Vec(Bits(shifted) << 23U), x * (factor * kLog2E) - (shifted - kRounder)};
  }

  // The ratio has degree 2, and is within 5e-7 of exp().
  TORCHMEM_INLINE static Vec sigmoid(Vec x) {
    const auto [scale, f] = split(x, -1);
    const Vec even = f * f + 25.0391064F;
    const Vec below = even - f * 8.67783928F;
    return below / (scale * (even + f * 8.67783928F) + below);
  }

  // The ratio is Pade's of degree 3, and the result has a small relative error near zero too.
  TORCHMEM_INLINE static Vec tanh(Vec x) {
    const auto [scale, f] = split(x, 2);
    const Vec square = f * f;
    const Vec even = square * 0.0480453014F + 1.0F;
    const Vec odd = f * (square * 0.00277520543F + 0.346573590F);
    const Vec less = scale - 1.0F;
    const Vec more = scale + 1.0F;
    return (less * even + more * odd) / (more * even + less * odd);
  }
};

constexpr Index kTapeEntry = Index{kTapeValues} * kLanes;

// The peepholes' weights, [kPeepholes][lanes], are null for a layer without them.
TORCHMEM_INLINE Peepholes<VecMath> load_peepholes(const float* from) {
  return {load(from), load(from + kLanes), load(from + Index{2} * kLanes)};
}

// Steps the cell at `c`, records the step at `tape` unless that is null, and returns gate o.
TORCHMEM_INLINE Vec advance_cell(const Gates<VecMath>& z, const float* peepholes, float* c,
                                 float* tape, bool bypass_cache) {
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
    for (Index i = 0; i < kTapeValues; ++i) {
      bypass_cache ? store_past_cache(tape + i * kLanes, entry[i])
                   : store(tape + i * kLanes, entry[i]);
    }
  }
  return out.gates.o;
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
