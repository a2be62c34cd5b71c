// The memory that the fused kernels work in. Forward needs only the packed weight, and
// under recurrent dropout one step of masked h.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/cuda/tiling.h"

namespace torchmem::convlstm::cuda {

inline Index packed_words(const gpu::Product& p) { return Index{p.row_blocks()} * p.block_words(); }

// One split's sums, of all the parameters' gradients.
inline Index split_floats(const LayerShape& shape) {
  return shape.weight_size() + (kernels::kColumns + kernels::kPeepholes) * shape.hidden;
}

// How much backward takes at once.
struct Division {
  Index group, steps;  // whose dz it holds
  Index splits;        // a single one sums straight into the gradients
};

// It takes no more memory than the path through cuDNN would, which fits itself to the host.
Division divide(const LayerShape& shape, const Tilings& tilings, const Work& work, Host& host);

}  // namespace torchmem::convlstm::cuda
