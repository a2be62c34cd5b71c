// One layer applied to one input, as the kernels see it: with kColumns rows of the weight for each
// hidden unit, and without strides.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/convlstm/cell.h"

namespace torchmem::convlstm {

using Index = std::int64_t;

constexpr Index ceil_div(Index n, Index d) { return (n + d - 1) / d; }
constexpr Index round_up(Index n, Index multiple) { return ceil_div(n, multiple) * multiple; }

// One axis of the grid. Padding keeps its size; an odd total puts the extra cell after the grid.
struct Axis {
  Index size = 1;
  Index kernel = 1;
  Index dilation = 1;
  bool circular = false;

  Index before() const { return dilation * (kernel - 1) / 2; }
  Index after() const { return dilation * (kernel - 1) - before(); }
  // The grid cell that a circular axis finds at `position`, which may lie in the padding.
  Index wrap(Index position) const { return (position % size + size) % size; }
};

struct LayerShape {
  Index batch = 0;
  Index steps = 0;
  Index inputs = 0;  // channels of x
  Index hidden = 0;
  std::vector<Axis> axes;           // one to three
  std::vector<Index> lengths = {};  // of each sample, longest first; empty when all are `steps`
  CellSpec cell = {};
  bool masks_h = false;  // whether a mask multiplies h before its convolution: recurrent dropout

  const CellTraits& traits() const { return traits_of(cell); }
  Index length(Index sample) const { return lengths.empty() ? steps : lengths[sample]; }
  Index pixels() const { return product(&Axis::size); }
  Index taps() const { return product(&Axis::kernel); }
  Index state_size() const { return hidden * pixels(); }  // of one sample's h, or c
  Index weight_size() const { return kernels::kColumns * hidden * (inputs + hidden) * taps(); }
  Index tape_size() const { return traits().tape_values * state_size(); }  // without padding

  // Zeroes what the cell's columns do not read, in a dense weight. The kernels need zeros there,
  // and may leave any values there in the weight's gradient.
  template <class Number>
  void clear_unread(Number* weight) const {
    const Index x_part = inputs * taps();
    const Index h_part = hidden * taps();
    for (const kernels::Column& column : traits().layout) {
      for (Index unit = 0; unit < hidden; ++unit, weight += x_part + h_part) {
        if (!column.reads_x) std::fill_n(weight, x_part, 0);
        if (!column.reads_h) std::fill_n(weight + x_part, h_part, 0);
      }
    }
  }

  // `leading` followed by the grid's sizes.
  std::vector<Index> with_grid(std::vector<Index> leading) const {
    for (const Axis& axis : axes) leading.push_back(axis.size);
    return leading;
  }

  // `leading` followed by the kernel's sizes.
  std::vector<Index> with_kernel(std::vector<Index> leading) const {
    for (const Axis& axis : axes) leading.push_back(axis.kernel);
    return leading;
  }

 private:
  Index product(Index Axis::* field) const {
    Index total = 1;
    for (const Axis& axis : axes) total *= axis.*field;
    return total;
  }
};

}  // namespace torchmem::convlstm
