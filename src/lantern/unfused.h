// A layer in tensor operations that autograd can differentiate twice.
#pragma once

#include "lantern/layer.h"

namespace torchmem::lantern {

Outputs run_unfused(const convlstm::LayerShape& shape, const Inputs& inputs);

}  // namespace torchmem::lantern
