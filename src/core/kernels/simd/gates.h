// The cells on vectors, and the tape that links forward to backward.
#pragma once

#include "core/kernels/cells/all.h"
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

  // NaN passes through.
  TORCHMEM_INLINE static Vec relu(Vec x) { return x < 0.0F ? Vec{} : x; }
  TORCHMEM_INLINE static Vec positive(Vec x) { return x > 0.0F ? splat(1) : Vec{}; }
};

template <int kCount>
TORCHMEM_INLINE void load_each(Vec (&to)[kCount], const float* from, Index stride) {
  TORCHMEM_UNROLL
  for (Index i = 0; i < kCount; ++i) to[i] = load(from + i * stride);
}

// With `kSmooth` the activations are constants, so the branches between them fold away.
template <class CellTraits, bool kSmooth>
struct VecCell {
  using Cell = CellTraits;
  static constexpr Index kTapeEntry = Index{Cell::kTapeValues} * kLanes;

  TORCHMEM_INLINE explicit VecCell(const CellSpec& spec)
      : activations{kSmooth ? CellSpec{} : spec} {}

  // Steps the state at `c`, records the step at `tape` unless that is null, and returns the output
  // gate. `peepholes` are [kPeepholes][lanes], or null.
  TORCHMEM_INLINE Vec advance(const Vec (&z)[kColumns], const float* peepholes, float* c,
                              float* tape, bool bypass_cache) const {
    CellStep<VecMath> step;
    if (!Cell::kHasPeepholes || peepholes == nullptr) {
      step = Cell::forward(activations, z, load(c), nullptr);
    } else {
      Vec weights[kPeepholes];
      load_each(weights, peepholes, kLanes);
      step = Cell::forward(activations, z, load(c), weights);
    }
    store(c, step.c);
    if (tape != nullptr) {
      TORCHMEM_UNROLL
      for (Index i = 0; i < Cell::kTapeValues; ++i) {
        bypass_cache ? store_past_cache(tape + i * kLanes, step.tape[i])
                     : store(tape + i * kLanes, step.tape[i]);
      }
    }
    return step.output_gate;
  }

  TORCHMEM_INLINE Vec output(Vec gate, Vec c) const { return Cell::output(activations, gate, c); }

  // Takes the state's gradient at `at` one step back, adds to the peepholes' gradients, and writes
  // those of the sums, `dz_stride` apart. `job` is a PlaneGates or a TileGates. `keep` blanks the
  // lanes that hold no pixel.
  template <class Job, class Keep>
  TORCHMEM_INLINE void rewind(const Job& job, Index at, const float* tape, float* dz,
                              Index dz_stride, const Keep& keep) const {
    Vec entry[Cell::kTapeValues];
    load_each(entry, tape, kLanes);
    const Vec before =
        Cell::kCarriesOutput && job.h_before != nullptr ? load(job.h_before + at) : Vec{};
    const Vec dh = load(job.h + at);
    const Vec dc = load(job.c + at);
    CellGradient<VecMath> gradient;
    if (!Cell::kHasPeepholes || job.peepholes == nullptr) {
      gradient = Cell::backward(activations, entry, before, nullptr, dh, dc);
    } else if constexpr (Cell::kHasPeepholes) {
      Vec weights[kPeepholes];
      load_each(weights, job.peepholes, kLanes);
      gradient = Cell::backward(activations, entry, before, weights, dh, dc);
      TORCHMEM_UNROLL
      for (int i = 0; i < kPeepholes; ++i) {
        float* sum = job.dpeepholes + Index{i} * kLanes;
        store(sum, load(sum) + keep(Cell::peephole_gradient(i, entry, gradient.dz)));
      }
    }
    store(job.c + at, gradient.dc);
    TORCHMEM_UNROLL
    for (Index i = 0; i < kColumns; ++i) store(dz + i * dz_stride, keep(gradient.dz[i]));
  }

  const Activations<VecMath> activations;
};

inline void multiply(float* values, const float* factors, Index vectors) {
  for (Index at = 0; at < vectors * kLanes; at += kLanes) {
    store(values + at, load(values + at) * load(factors + at));
  }
}

}  // namespace
}  // namespace torchmem::kernels
