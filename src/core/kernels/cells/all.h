// The list of cells.
#pragma once

#include "core/kernels/cells/gru.h"
#include "core/kernels/cells/lstm.h"

namespace torchmem::kernels {

template <class... Cell>
struct CellList {
  // Calls `visit` with the cell of that CellSpec::kind, whose type holds its traits.
  template <class Visit>
  TORCHMEM_CELL_FUNCTION static void with(int kind, const Visit& visit) {
    int place = 0;
    ((kind == place++ ? visit(Cell{}) : void()), ...);
  }
};

using Cells = CellList<Lstm, Gru>;

}  // namespace torchmem::kernels
