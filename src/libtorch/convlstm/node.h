// One layer over a whole sequence, as one autograd node.
#pragma once

#include "libtorch/convlstm/layer.h"

namespace torchmem::convlstm {

// `prepared` may be null.
LayerOutputs apply_layer(const Plan& plan, const LayerInputs& inputs,
                         const std::shared_ptr<PreparedWeights>& prepared);

}  // namespace torchmem::convlstm
