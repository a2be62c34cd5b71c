// Direct convolution with pixels across the lanes: any kernel, any grid, and no lane wasted on a
// thin layer.
#pragma once

#include "core/convlstm/backend.h"
#include "core/kernels/cpu_kernels.h"

namespace torchmem::convlstm::cpu {

// Roughly the vector operations in one convolution of one sample.
Index planar_cost(const LayerShape& shape, const kernels::CpuKernels& kernels);

// `type` is that of x, h and y.
std::shared_ptr<const Backend> make_planar(const LayerShape& shape,
                                           const kernels::CpuKernels& kernels, Type type,
                                           int threads);

}  // namespace torchmem::convlstm::cpu
