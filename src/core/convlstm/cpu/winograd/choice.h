// Picks the transforms for a layer.
#pragma once

#include "core/convlstm/cpu/winograd/tiling.h"

namespace torchmem::convlstm::cpu::winograd {

// Those that are accurate enough, and worth a thought. There is always one.
std::vector<Tiling> sound_tilings(const LayerShape& shape, const kernels::CpuKernels& kernels);

// Roughly the vector operations in one convolution of one sample, with its share of the time that
// transforming and reading the weights takes.
Index cost(const Tiling& tiling);

// The cheapest whose weights stay small. It depends on the shape alone, and not on the threads.
Tiling choose_tiling(const LayerShape& shape, const kernels::CpuKernels& kernels);

}  // namespace torchmem::convlstm::cpu::winograd
