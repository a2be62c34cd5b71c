// Picks the float32 CPU algorithm for a layer.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/options.h"

namespace torchmem::convlstm::cpu {

// Null where ATen's convolution is the better choice.
std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const Options& options,
                                              int threads);

}  // namespace torchmem::convlstm::cpu
