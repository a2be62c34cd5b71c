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

// The column of the products that a row of the weight makes.
Index column_of(const Tiling& tiling, Index row);

// Where that row's bias lies in (h_vectors, one pixel of TileGates::z).
Index bias_offset(const Tiling& tiling, Index row);

// Where an element of (kPeepholes, hidden) lies in (h_vectors, kPeepholes, lanes).
Index peephole_offset(const Tiling& tiling, Index element);

}  // namespace torchmem::convlstm::cpu::winograd
