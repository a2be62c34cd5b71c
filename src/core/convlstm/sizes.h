// From the sizes of a user's tensors to a LayerShape. The checks throw InputError, and count layers
// from zero.
#pragma once

#include <string>

#include "core/convlstm/shape.h"

namespace torchmem::convlstm {

using Sizes = std::vector<Index>;

// As in "(2, 3, 4)".
std::string sizes_text(const Sizes& sizes);

// `dilation` and `circular` have a value for each axis, or none. `rank` is the first layer's
// weight's, and an absent weight has no sizes.
void check_layer_sizes(std::size_t layer, const Sizes& weight, std::size_t rank,
                       const Sizes& dilation, const std::vector<bool>& circular);

// `weight` is the first layer's. `has_time` is false for a single step, which has no such
// dimension.
void check_input_sizes(const Sizes& x, bool has_time, const Sizes& weight);

// `lengths` has a value for each sample of `x`, or none.
void check_input_lengths(const Sizes& lengths, const Sizes& x);

// For sizes that have passed these checks. `x` is (batch, time, any, grid...).
LayerShape layer_shape(const Sizes& weight, const Sizes& dilation,
                       const std::vector<bool>& circular, const Sizes& x);

}  // namespace torchmem::convlstm
