// Runs one layer over a whole batch of sequences, below autograd: it cuts the work into spans,
// hands them to the backend's workers, and keeps or replays the tape.
//
// The caller allocates every result, and may leave any values in it. Cell states, `kept` and the
// parameters' gradients have the state type. A view of the wrong size or type is an InputError.
#pragma once

#include "core/convlstm/plan.h"

namespace torchmem::convlstm {

// A layer's inputs, or their gradients.
struct InputViews {
  View x;  // (batch, steps, inputs, grid...)
  View h;  // the initial state, (batch, hidden, grid...); undefined for zeros
  View c;  // where the cell carries its output, this has the values of h
  ParameterViews parameters;
  View mask = {};  // like h, if LayerShape::masks_h; it has no gradient
};

// A layer's outputs, or their gradients.
struct OutputViews {
  View y;  // (batch, steps, hidden, grid...); zero past a sample's length
  View h;  // the final state
  View c;
};

// Writes `outputs` and `kept`, which is (batch, plan.kept_size()), or undefined if that is zero.
void run_forward(const Plan& plan, const InputViews& inputs, const OutputViews& outputs,
                 const View& kept, Host& host);

// Writes those of `gradients` that are defined. That of the bias or of the peepholes needs that of
// the weight. Any of `upstream` may be undefined, for zeros.
void run_backward(const Plan& plan, const InputViews& inputs, const View& y, const View& kept,
                  const OutputViews& upstream, const InputViews& gradients, Host& host);

// Allocate and free all that the two above would, and compute nothing.
void rehearse_forward(const Plan& plan, bool peephole, Host& host);
void rehearse_backward(const Plan& plan, bool peephole, bool parameter_gradients, Host& host);

}  // namespace torchmem::convlstm
