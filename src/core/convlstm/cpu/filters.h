// Takes a layer's parameters to and from the layouts of tiling.h.
#pragma once

#include "core/convlstm/cpu/buffer.h"
#include "core/convlstm/cpu/tiling.h"

namespace torchmem::convlstm::cpu {

// The transformed weights, with gates across the lanes, for forward.
Buffer expand_filters(const Tiling& tiling, const at::Tensor& weight, int threads);

// The same with input channels across the lanes, for the inputs' gradients.
Buffer expand_filters_transposed(const Tiling& tiling, const at::Tensor& weight, int threads);

// The weight's gradient, from that of expand_filters()'s result.
at::Tensor reduce_filters(const Tiling& tiling, const at::Tensor& transformed, int threads);

// (rows, hidden) to (h_vectors, rows, lanes), and back.
at::Tensor to_blocks(const Tiling& tiling, const at::Tensor& by_unit);
at::Tensor from_blocks(const Tiling& tiling, const at::Tensor& blocks);

}  // namespace torchmem::convlstm::cpu
