// The backend on torchmem's own GPU kernels. docs/internals/kernels.md describes them.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/cuda/program.h"

namespace torchmem::convlstm::cuda {

// `shape` may have another batch, steps and lengths than the program was tiled for. Its passes
// throw cuda::Failure if a launch is refused.
std::shared_ptr<const Backend> make_fused(const LayerShape& shape,
                                          std::shared_ptr<const Program> program);

}  // namespace torchmem::convlstm::cuda
