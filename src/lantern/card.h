// The fused CUDA kernels in the portable build. Its established path is torch's own operations.
#pragma once

#include "lantern/layer.h"

namespace torchmem::lantern {

// As much of `wanted` as a card has free or cached.
Index card_headroom(int card, Index wanted);

// Null where the established path is to run. `inputs` have been through op::conform().
std::shared_ptr<const convlstm::Backend> choose_card_backend(const Inputs& inputs,
                                                             const Settings& settings, bool trains);

// What that gave for training, again.
std::shared_ptr<const convlstm::Backend> chosen_card_backend(const Inputs& inputs,
                                                             const Settings& settings);

}  // namespace torchmem::lantern
