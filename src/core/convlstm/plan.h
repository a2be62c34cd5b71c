// Decides what a layer's forward keeps for its backward.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/options.h"
#include "core/function_ref.h"

namespace torchmem::convlstm {

struct Plan {
  LayerShape shape;
  std::shared_ptr<const Backend> backend;
  // Forward keeps the whole tape. Otherwise it keeps the cell state at the start of each segment,
  // and backward replays one segment of one group at a time.
  bool store = false;
  Index segment = 0;

  Index segments() const { return ceil_div(shape.steps, segment); }
  // Elements of the state type that forward keeps for each sample. It may be zero.
  Index kept_size() const {
    return store ? shape.steps * backend->tape_size() : (segments() - 1) * shape.state_size();
  }
};

// The headroom, in bytes, from which Memory::kAuto stores the tape.
Index headroom_to_store(const LayerShape& shape, const Backend& backend);

// For a forward that no backward follows. Both of these throw InputError for bad lengths.
Plan inference_plan(const LayerShape& shape, std::shared_ptr<const Backend> backend);

// `headroom` is the bytes that can still be allocated. Only Memory::kAuto looks at it.
Plan training_plan(const LayerShape& shape, std::shared_ptr<const Backend> backend, Memory memory,
                   Index headroom);

// One of those two. `headroom` is as Host::headroom(), and is called only if that matters.
Plan plan_layer(const LayerShape& shape, std::shared_ptr<const Backend> backend, bool trains,
                Memory memory, FunctionRef<Index(Index)> headroom);

}  // namespace torchmem::convlstm
