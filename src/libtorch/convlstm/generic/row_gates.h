// Fused float32 gates for the generic backend on the CPU.
#pragma once

#include "core/kernels/cpu_kernels.h"
#include "libtorch/convlstm/generic/gates.h"

namespace torchmem::convlstm::generic {

GateKernels row_gates(const kernels::CpuKernels& kernels, int threads);

}  // namespace torchmem::convlstm::generic
