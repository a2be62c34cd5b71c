// What the equations of every cell are written in.
//
// `Math` names a `Value` type with arithmetic operators: a number, a SIMD vector or a tensor. It
// gives sigmoid(), tanh(), relu(), and positive(), which is 1 above zero and 0 at zero.
#pragma once

#include "core/kernels/cells/spec.h"

namespace torchmem::kernels {

// Each slope is worked out from the activation's result, which is what the tape holds.
template <class Math>
struct Activations {
  using Value = typename Math::Value;
  CellSpec spec;

  TORCHMEM_CELL_FUNCTION Value gate(const Value& x) const {
    if (spec.gate_activation == kSigmoid) return Math::sigmoid(x);
    const Value ramp = Math::relu(x / static_cast<float>(spec.gate_activation) + 0.5F);
    return 1.0F - Math::relu(1.0F - ramp);
  }

  TORCHMEM_CELL_FUNCTION Value gate_slope(const Value& gate) const {
    Value sigmoids = gate * (1.0F - gate);
    if (spec.gate_activation == kSigmoid) return sigmoids;
    return Math::positive(sigmoids) / static_cast<float>(spec.gate_activation);
  }

  TORCHMEM_CELL_FUNCTION Value activate(const Value& x) const {
    return spec.activation == kTanh ? Math::tanh(x) : Math::relu(x);
  }

  TORCHMEM_CELL_FUNCTION Value slope(const Value& activated) const {
    return spec.activation == kTanh ? 1.0F - activated * activated : Math::positive(activated);
  }
};

// kPeepholes values, or null for a layer without peepholes.
template <class Math>
using PeepholeWeights = const typename Math::Value*;

// What a cell's forward() returns. Its output() makes h from `c` and `output_gate`.
template <class Math>
struct CellStep {
  typename Math::Value c;  // the state that is carried to the next step, in full precision
  typename Math::Value output_gate;
  typename Math::Value tape[kMostTapeValues];
};

// What a cell's backward() returns.
template <class Math>
struct CellGradient {
  typename Math::Value dz[kColumns];  // of the convolution's sums
  typename Math::Value dc;            // of the state before the step
};

}  // namespace torchmem::kernels
