// Runs one layer over a whole batch of sequences, below autograd: it cuts the work into spans,
// hands them to the backend's workers, and keeps or replays the tape.
#pragma once

#include "core/convlstm/plan.h"

namespace torchmem::convlstm {

// A layer's inputs, or their gradients.
struct LayerInputs {
  at::Tensor x;  // (batch, steps, inputs, grid...)
  at::Tensor h;  // the initial state, (batch, hidden, grid...); undefined for zeros
  at::Tensor c;
  Parameters parameters;
};

// A layer's outputs, or their gradients.
struct LayerOutputs {
  at::Tensor y;  // (batch, steps, hidden, grid...); zero past a sample's length
  at::Tensor h;  // the final state
  at::Tensor c;
};

struct ForwardResult {
  LayerOutputs outputs;
  at::Tensor kept;  // the tape or the checkpoints; undefined when backward needs neither
};

struct WantedGradients {
  bool x, h, c, parameters;
};

// Elements of the state dtype that the two functions below allocate besides their results.
struct Footprint {
  Index kept, forward, backward;
};

Footprint footprint(const Plan& plan);

ForwardResult run_forward(const Plan& plan, const LayerInputs& inputs);

// Any of `upstream` may be undefined. Gradients that are not wanted come back undefined.
LayerInputs run_backward(const Plan& plan, const LayerInputs& inputs, const at::Tensor& y,
                         const at::Tensor& kept, const LayerOutputs& upstream,
                         const WantedGradients& wanted);

}  // namespace torchmem::convlstm
