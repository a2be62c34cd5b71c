// A cell's traits as values, for the code that is not compiled once for each cell.
#pragma once

#include <array>
#include <string>

#include "core/kernels/cells/spec.h"

namespace torchmem::convlstm {

using kernels::CellSpec;

// docs/internals/cells.md describes these.
struct CellTraits {
  const char* name;
  int gates;
  std::array<kernels::Column, kernels::kColumns> layout;
  int tape_values;
  bool carries_output, has_peepholes;

  // Whether the module's weight is the kernels' own, with a gate for each column.
  bool is_dense() const { return gates == kernels::kColumns; }
};

const CellTraits& traits_of(const CellSpec& cell);

// From the names that users know. Throws InputError.
CellSpec cell_named(const std::string& name, const std::string& activation,
                    const std::string& recurrent_activation);

// As in "gru with relu and sigmoid".
std::string describe(const CellSpec& cell);

}  // namespace torchmem::convlstm
