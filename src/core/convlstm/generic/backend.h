// The backend for every device and dtype: ATen convolves, and a GateKernels does the rest.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/generic/gates.h"

namespace torchmem::convlstm::generic {

// Gate values that one operation may hold: what a CPU's cache takes, or what keeps a GPU busy.
inline constexpr Index kCpuBatchValues = Index{1} << 20;
inline constexpr Index kGpuBatchValues = Index{1} << 23;

std::shared_ptr<const Backend> make_backend(const LayerShape& shape, const GateKernels& gates,
                                            Index batch_values);

}  // namespace torchmem::convlstm::generic
