// A layer in tensor operations that autograd can differentiate twice.
#pragma once

#include "lantern/layer.h"

namespace torchmem::lantern {

Outputs run_unfused(const convlstm::LayerShape& shape, const Inputs& inputs);

// The convolutions that autograd would run for that layer's backward, on zeros, for timing.
void run_backward_convolutions(const convlstm::LayerShape& shape, const Tensor& weight,
                               bool weight_gradient);

}  // namespace torchmem::lantern
