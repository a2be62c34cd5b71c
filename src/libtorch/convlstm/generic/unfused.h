// A layer in operations that autograd can differentiate any number of times.
#pragma once

#include "core/convlstm/sequence.h"

namespace torchmem::convlstm::generic {

LayerOutputs run_unfused(const Plan& plan, const LayerInputs& inputs);

}  // namespace torchmem::convlstm::generic
