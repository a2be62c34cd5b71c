// Rewrites a layer as one that the kernels take, which has no strides and a gate for each column.
// These are tensor operations, so autograd takes the gradients back.
#pragma once

#include "core/convlstm/op/tensors.h"

namespace torchmem::convlstm::op {

inline bool has_strides(const Sizes& strides) {
  return std::any_of(strides.begin(), strides.end(), [](Index stride) { return stride > 1; });
}

// Pads the grid with zeros to whole patches, and moves each patch's cells into channels, as
// (channel, place in the patch). The grid is the last dimensions, one for each of `patch`.
template <class Tensor>
Tensor fold(const Tensor& frames, const Sizes& patch) {
  if (!has_strides(patch)) return frames;
  const auto rank = static_cast<Index>(patch.size());
  Sizes folded = Adapter<Tensor>::sizes(frames);
  const auto grid = folded.end() - rank;
  Sizes padding;
  Sizes split{-1};
  Sizes order(1 + 2 * rank);
  for (Index axis = 0; axis < rank; ++axis) {
    padding.insert(padding.begin(), {0, round_up(grid[axis], patch[axis]) - grid[axis]});
    grid[axis] = ceil_div(grid[axis], patch[axis]);
    split.insert(split.end(), {grid[axis], patch[axis]});
    order[1 + axis] = 2 + 2 * axis;
    order[1 + rank + axis] = 1 + 2 * axis;
    grid[-1] *= patch[axis];
  }
  const bool is_whole = padding == Sizes(padding.size(), 0);
  return (is_whole ? frames : Adapter<Tensor>::pad(frames, padding))
      .reshape(split)
      .permute(order)
      .reshape(folded);
}

// The weight that does to fold(x, strides) what a strided convolution with `weight` does to x. That
// one pads as Keras does: no more than its last window needs, and the odd cell after the grid.
template <class Tensor>
Tensor fold_weight(const Tensor& weight, const Sizes& strides, const Sizes& x) {
  if (!has_strides(strides)) return weight;
  Sizes padding;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const Index stride = strides[axis];
    const Index kernel = weight.size(static_cast<Index>(2 + axis));
    const Index size = x[x.size() - strides.size() + axis];
    const Index overhang = std::max<Index>(round_up(size, stride) - stride + kernel - size, 0);
    const Index before = stride * ((kernel - 1) / 2) - overhang / 2;
    padding.insert(padding.begin(), {before, (stride - 1) * kernel - before});
  }
  return fold(Adapter<Tensor>::pad(weight, padding), strides);
}

// A layer's weight for an input of these sizes, with zeros for what a column does not read.
template <class Tensor>
Tensor kernels_weight(const Tensor& weight, const LayerSizes& layer, const Sizes& x) {
  using Torch = Adapter<Tensor>;
  const CellTraits& cell = traits_of(layer.cell);
  if (cell.is_dense() && !has_strides(layer.strides)) return weight;
  const Index hidden = layer.hidden();
  const auto by_column = [&](const Tensor& by_gate, bool kernels::Column::* reads) {
    if (cell.is_dense()) return by_gate;
    std::vector<Tensor> columns;
    for (const kernels::Column& column : cell.layout) {
      const Tensor rows = by_gate.narrow(0, column.gate * hidden, hidden);
      columns.push_back(column.*reads ? rows : rows.new_zeros(Torch::sizes(rows)));
    }
    return Torch::cat(columns, 0);
  };
  const Tensor on_x = fold_weight(weight.narrow(1, 0, layer.inputs()), layer.strides, x);
  return Torch::cat(
      {by_column(on_x, &kernels::Column::reads_x),
       by_column(weight.narrow(1, layer.inputs(), hidden), &kernels::Column::reads_h)},
      1);
}

}  // namespace torchmem::convlstm::op
