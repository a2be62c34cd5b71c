// Picks the float32 CPU algorithm for a layer.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/options.h"

namespace torchmem::convlstm::cpu {

// `replayed_steps` is for generic::make_backend(), where ATen's convolution is the best choice.
std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const Options& options,
                                              int threads, Index replayed_steps);

}  // namespace torchmem::convlstm::cpu
