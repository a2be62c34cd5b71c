// The sizes of one ConvLSTM layer applied to one input.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/kernels/gate_math.h"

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

  Index length(Index sample) const { return lengths.empty() ? steps : lengths[sample]; }
  Index pixels() const { return product(&Axis::size); }
  Index taps() const { return product(&Axis::kernel); }
  Index state_size() const { return hidden * pixels(); }  // of one sample's h, or c
  Index weight_size() const { return kernels::kGates * hidden * (inputs + hidden) * taps(); }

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
