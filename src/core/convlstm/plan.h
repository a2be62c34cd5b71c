// Decides how a layer runs: on which backend, and what forward keeps for backward.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/options.h"

namespace torchmem::convlstm {

// Memory::kAuto stores a tape that fits this many times in the memory that is left.
inline constexpr Index kHeadroomShare = 4;

struct Plan {
  LayerShape shape;
  std::shared_ptr<const Backend> backend;
  // Forward keeps the whole tape. Otherwise it keeps the cell state at the start of each segment,
  // and backward replays one segment of one group at a time.
  bool store = false;
  Index segment = 0;
  std::vector<Index> lengths;  // of each sample, longest first; empty when all are shape.steps
};

// The dtype of the cell state and the tape: float32 for the 16-bit types.
at::ScalarType state_dtype(at::ScalarType dtype);

Plan make_plan(const LayerShape& shape, at::Device device, at::ScalarType dtype,
               const Options& options, bool needs_gradients);

}  // namespace torchmem::convlstm
