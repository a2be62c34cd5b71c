// For saved-variable hooks and autograd nodes that keep tensors of their own. Inherit it publicly,
// and mem_holders() counts those.
#pragma once

#include <c10/core/Storage.h>

#include "core/function_ref.h"

namespace torchmem::graph {

struct HoldsStorages {
  virtual ~HoldsStorages() = default;
  // Visits what is in memory now. It must not reload or recompute anything.
  virtual void visit_held(FunctionRef<void(const c10::Storage&)> visit) const = 0;
};

}  // namespace torchmem::graph
