// torchmem's gate kernels, for the generic backend on a GPU.
#pragma once

#include "libtorch/convlstm/generic/gates.h"

namespace torchmem::convlstm::gpu {

// For tensors like this one. Where the kernels cannot run, it gives generic::tensor_gates().
generic::GateKernels gates_for(const at::Tensor& like);

}  // namespace torchmem::convlstm::gpu
