// The padding that circular axes fill from the opposite side of the grid.
#pragma once

#include "core/convlstm/shape.h"

namespace torchmem::convlstm::cpu {

struct HaloCell {
  Index at, source;
};

// The cells within reach of the kernel that mirror a grid cell, as offsets from the grid's first
// cell under the given strides. Empty unless an axis is circular. A kernel of even size
// reaches further after the grid, and `turned` adds the reach of its mirror image.
inline std::vector<HaloCell> circular_halo(const std::vector<Axis>& axes,
                                           const std::vector<Index>& strides, bool turned) {
  if (std::none_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.circular; })) {
    return {};
  }
  std::vector<HaloCell> cells{{0, 0}};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index after = axes[i].circular ? axes[i].after() : 0;
    const Index before = turned ? after : std::min(after, axes[i].before());
    std::vector<HaloCell> wider;
    for (const HaloCell& cell : cells) {
      for (Index at = -before; at < axes[i].size + after; ++at) {
        wider.push_back({cell.at + at * strides[i], cell.source + axes[i].wrap(at) * strides[i]});
      }
    }
    cells = std::move(wider);
  }
  cells.erase(std::remove_if(cells.begin(), cells.end(),
                             [](const HaloCell& cell) { return cell.at == cell.source; }),
              cells.end());
  return cells;
}

}  // namespace torchmem::convlstm::cpu
