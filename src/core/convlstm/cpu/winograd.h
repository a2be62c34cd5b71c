// Winograd convolution with channels across the lanes, for square kernels on 2-D grids.
#pragma once

#include "core/convlstm/backend.h"
#include "core/kernels/cpu_kernels.h"

namespace torchmem::convlstm::cpu {

bool winograd_applies(const LayerShape& shape, const kernels::CpuKernels& kernels);

// Roughly the vector operations in one convolution of one sample, with its share of the time that
// transforming and reading the weights takes.
Index winograd_cost(const LayerShape& shape, const kernels::CpuKernels& kernels);

std::shared_ptr<const Backend> make_winograd(const LayerShape& shape,
                                             const kernels::CpuKernels& kernels, int threads);

}  // namespace torchmem::convlstm::cpu
