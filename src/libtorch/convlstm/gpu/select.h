// Picks a layer's backend on a CUDA device: the fused kernels, or cuDNN with the gate kernels.
#pragma once

#include "libtorch/convlstm/layer.h"

namespace torchmem::convlstm::gpu {

// `inputs` have been through op::conform(). `threads` are for the reference of a trial.
std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const LayerInputs& inputs,
                                              const Options& options, bool trains, int threads);

}  // namespace torchmem::convlstm::gpu
