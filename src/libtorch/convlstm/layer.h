// One direction of one layer on tensors, below autograd.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/convlstm/plan.h"
#include "core/convlstm/wiring.h"

namespace torchmem::convlstm {

namespace generic {
struct GateKernels;
}
class PreparedWeights;

struct Parameters {
  at::Tensor weight;    // (4 hidden, inputs + hidden, kernel...), gates in the order i, f, o, g
  at::Tensor bias;      // (4 hidden), or undefined
  at::Tensor peephole;  // (3, hidden), for gates i, f and o, or undefined
};

// A layer's inputs, or their gradients.
struct LayerInputs {
  at::Tensor x;  // (batch, steps, inputs, grid...)
  at::Tensor h;  // the initial state, (batch, hidden, grid...); undefined for zeros
  at::Tensor c;
  Parameters parameters;
};

using LayerOutputs = LayerResult<at::Tensor>;

struct ForwardResult {
  LayerOutputs outputs;
  at::Tensor kept;  // the tape or the checkpoints; undefined when backward needs neither
};

struct WantedGradients {
  bool x, h, c, parameters;
};

// How a layer is to run. Nothing here changes what it computes, rounding aside.
struct LayerSettings {
  Options options;
  const generic::GateKernels* gates = nullptr;  // forces the generic backend, with these
  bool x_is_output = false;                     // of another layer, and so small
};

// x, h, c, and then the weight, the bias and the peephole.
std::vector<at::Tensor> flatten(const LayerInputs& in);

// The dtype of the cell state and the tape: float32 for the 16-bit types.
at::ScalarType state_dtype(at::ScalarType dtype);

// That of the weight, in a layer whose frames have `dtype`. The CPU's kernels compute in float32.
at::ScalarType weight_dtype(at::ScalarType dtype, at::Device device, const LayerSettings& settings);

// `inputs` with the dtypes of a layer whose frames have `dtype`, and with dense frames. The three
// functions below need that. It is differentiable, and copies only what it must.
LayerInputs conform(const LayerInputs& inputs, at::ScalarType dtype, at::ScalarType for_weight);

Plan plan_layer(const LayerShape& shape, const LayerInputs& inputs, const LayerSettings& settings,
                bool needs_gradients);

// `prepared` may be null.
ForwardResult run_forward(const Plan& plan, const LayerInputs& inputs, PreparedWeights* prepared);

// Any of `upstream` may be undefined. Gradients that are not wanted come back undefined.
LayerInputs run_backward(const Plan& plan, const LayerInputs& inputs, const at::Tensor& y,
                         const at::Tensor& kept, const LayerOutputs& upstream,
                         const WantedGradients& wanted, PreparedWeights* prepared);

}  // namespace torchmem::convlstm
