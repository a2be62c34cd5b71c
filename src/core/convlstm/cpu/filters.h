// Takes a layer's parameters to and from the layouts of tiling.h.
#pragma once

#include "core/convlstm/cpu/tiling.h"

namespace torchmem::convlstm::cpu {

// Writes the transformed weights, with gates across the lanes, for forward.
void expand_filters(const Tiling& tiling, const float* weight, float* out, int threads);

// The same with input channels across the lanes, for the inputs' gradients.
void expand_filters_transposed(const Tiling& tiling, const float* weight, float* out, int threads);

// Writes the weight's gradient, from that of what expand_filters() writes.
void reduce_filters(const Tiling& tiling, const float* transformed, float* weight, int threads);

// (rows, hidden) to (h_vectors, rows, lanes), and back. The lanes past `hidden` are left alone.
void to_blocks(const Tiling& tiling, const float* by_unit, Index rows, float* blocks);
void from_blocks(const Tiling& tiling, const float* blocks, Index rows, float* by_unit);

}  // namespace torchmem::convlstm::cpu
