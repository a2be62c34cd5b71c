// One layer over a whole sequence, as one autograd node.
#pragma once

#include "core/convlstm/sequence.h"

namespace torchmem::convlstm {

// Whether autograd will ask for a gradient of any of `inputs`.
bool needs_gradients(const LayerInputs& inputs);

LayerOutputs apply_layer(const Plan& plan, const LayerInputs& inputs);

}  // namespace torchmem::convlstm
