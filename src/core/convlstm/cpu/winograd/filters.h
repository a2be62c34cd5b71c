// Takes a layer's parameters to and from the layouts of tiling.h.
#pragma once

#include "core/convlstm/cpu/winograd/tiling.h"

namespace torchmem::convlstm::cpu::winograd {

// Writes the transformed weights, with gates across the lanes, for forward.
void expand_filters(const Tiling& tiling, const float* weight, float* out, int threads);

// The same with input channels across the lanes, for the inputs' gradients.
void expand_filters_transposed(const Tiling& tiling, const float* weight, float* out, int threads);

// Writes the weight's gradient, from that of what expand_filters() writes.
void reduce_filters(const Tiling& tiling, float* transformed, float* weight, int threads);

// The weight's row, or the bias's element, behind a column of the products.
Index gate_row(const Tiling& tiling, Index column);

// Where an element of (kPeepholes, hidden) lies in (h_vectors, kPeepholes, lanes).
Index peephole_offset(const Tiling& tiling, Index element);

}  // namespace torchmem::convlstm::cpu::winograd
