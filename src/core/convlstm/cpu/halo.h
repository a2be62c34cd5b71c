// The padding that circular axes fill from the opposite side of the grid.
#pragma once

#include "core/convlstm/shape.h"

namespace torchmem::convlstm::cpu {

struct HaloCell {
  Index at, source;
};

// The cells within reach of the kernel that mirror a grid cell, as offsets from the grid's first
// cell under the given strides. Empty unless an axis is circular.
inline std::vector<HaloCell> circular_halo(const std::vector<Axis>& axes,
                                           const std::vector<Index>& strides) {
  if (std::none_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.circular; })) {
    return {};
  }
  std::vector<HaloCell> cells{{0, 0}};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index reach = axes[i].circular ? axes[i].after() : 0;
    std::vector<HaloCell> wider;
    for (const HaloCell& cell : cells) {
      for (Index at = -reach; at < axes[i].size + reach; ++at) {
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
