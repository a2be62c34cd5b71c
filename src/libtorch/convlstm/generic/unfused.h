// A layer in operations that autograd can differentiate any number of times.
#pragma once

#include "libtorch/convlstm/layer.h"

namespace torchmem::convlstm::generic {

LayerOutputs run_unfused(const LayerShape& shape, const LayerInputs& inputs);

}  // namespace torchmem::convlstm::generic
