// Winograd convolution with channels across the lanes: any kernel and any grid.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/cpu/winograd/tiling.h"

namespace torchmem::convlstm::cpu::winograd {

// `type` is that of x, h and y.
std::shared_ptr<const Backend> make_backend(const Tiling& tiling, Type type, int threads);

}  // namespace torchmem::convlstm::cpu::winograd
