// The gate kernels of the established path, which run between cuDNN's convolutions.
#pragma once

#include "core/convlstm/cuda/program.h"

namespace torchmem::convlstm::cuda {

// For ForwardThread and BackwardThread of gate_threads.h. `wide` is for their widest vectors.
KernelSource gate_source(Type type, bool backward, bool wide);

struct GateProgram {
  Kernel kernels[2][2];  // by `backward` and `wide`
};

// Null if they are not allowed, or do not compile and launch here, which leaves a notice.
const GateProgram* find_gates(int device, Type type);

}  // namespace torchmem::convlstm::cuda
