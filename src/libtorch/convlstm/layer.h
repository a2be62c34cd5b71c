// Picks the backend of one direction of one layer, and runs it with its tensors on their device.
#pragma once

#include "core/convlstm/op/layer.h"
#include "libtorch/convlstm/adapter.h"

namespace torchmem::convlstm {

namespace generic {
struct GateKernels;
}

// How a layer is to run. Nothing here changes what it computes, rounding aside.
struct LayerSettings {
  Options options;
  const generic::GateKernels* gates = nullptr;  // forces the generic backend, with these
  bool x_is_bounded = false;                    // as in winograd::Operands
};

// For op::conform(), which the inputs of the three functions below have been through.
bool has_wide_weight(const at::Tensor& weight, const LayerSettings& settings);

Plan plan_layer(const LayerShape& shape, const LayerInputs& inputs, const LayerSettings& settings);

// These do what their namesakes in core/convlstm/op/layer.h do. `prepared` may be null.
op::ForwardResult<at::Tensor> run_forward(const Plan& plan, const LayerInputs& inputs,
                                          PreparedWeights* prepared);
LayerInputs run_backward(const Plan& plan, const LayerInputs& inputs, const at::Tensor& y,
                         const at::Tensor& kept, const LayerOutputs& upstream,
                         const op::Wanted& wanted, PreparedWeights* prepared);

}  // namespace torchmem::convlstm
