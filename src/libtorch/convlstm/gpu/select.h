// Picks a layer's backend on a CUDA device: the fused kernels, or cuDNN with the gate kernels.
#pragma once

#include "libtorch/convlstm/layer.h"

namespace torchmem::convlstm::gpu {

// `inputs` have been through conform().
std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const LayerInputs& inputs,
                                              GpuPath path, bool trains);

}  // namespace torchmem::convlstm::gpu
