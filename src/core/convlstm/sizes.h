// From the sizes of a user's tensors to a LayerShape. The checks throw InputError, and count layers
// from zero.
#pragma once

#include <string>

#include "core/convlstm/shape.h"

namespace torchmem::convlstm {

using Sizes = std::vector<Index>;

// As in "(2, 3, 4)".
std::string sizes_text(const Sizes& sizes);

// A layer as its module has it.
struct LayerSizes {
  Sizes weight;             // (gates x hidden, inputs + hidden, kernel...); none if it is absent
  Sizes dilation, strides;  // for each axis; none for ones
  CellSpec cell;

  Index hidden() const { return weight[0] / traits_of(cell).gates; }
  Index inputs() const { return weight[1] - hidden(); }
};

// `circular` has a value for each axis, or none. `rank` is the first layer's weight's.
void check_layer_sizes(std::size_t index, const LayerSizes& layer, std::size_t rank,
                       const std::vector<bool>& circular);

// `has_time` is false for a single step, which has no such dimension.
void check_input_sizes(const Sizes& x, bool has_time, const LayerSizes& first);

// `lengths` has a value for each sample of `x`, or none.
void check_input_lengths(const Sizes& lengths, const Sizes& x);

// For sizes that have passed these checks. `x` is (batch, time, any, grid...). Under strides the
// shape has the coarser grid, and the inputs that op/folding.h makes.
LayerShape layer_shape(const LayerSizes& layer, const std::vector<bool>& circular, const Sizes& x);

// That of each layer of a stack in turn. It throws InputError unless the strides divide each axis
// that wraps around.
std::vector<LayerShape> layer_shapes(const std::vector<LayerSizes>& layers,
                                     const std::vector<bool>& circular, Sizes x);

}  // namespace torchmem::convlstm
