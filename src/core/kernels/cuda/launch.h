// Launches the bodies of gate_threads.h. This is all that nvcc compiles.
#pragma once

#include <cuda_runtime_api.h>

#include "core/kernels/gate_threads.h"

namespace torchmem::kernels {

// Returns the launch's status.
template <class Body>
cudaError_t launch(const Body& body, LaunchGrid grid, cudaStream_t stream);

}  // namespace torchmem::kernels
