// Picks the transforms for a layer.
#pragma once

#include "core/convlstm/cpu/winograd/accuracy.h"

namespace torchmem::convlstm::cpu::winograd {

// Those worth a thought whose amplification is at most `allowed`, which must be 1 or more. There is
// always one.
std::vector<Tiling> sound_tilings(const LayerShape& shape, const kernels::CpuKernels& kernels,
                                  Index allowed = kMostAmplification);

// Roughly the vector operations in one convolution of one sample, with its share of the time that
// transforming and reading the weights takes.
Index cost(const Tiling& tiling);

// The cheapest of them whose weights stay small. It does not depend on the threads.
Tiling choose_tiling(const LayerShape& shape, const kernels::CpuKernels& kernels,
                     Index allowed = kMostAmplification);

}  // namespace torchmem::convlstm::cpu::winograd
