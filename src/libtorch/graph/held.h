// For saved-variable hooks and autograd nodes that keep tensors of their own. Inherit it publicly,
// and mem_holders() counts those.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/function_ref.h"

namespace torchmem::graph {

struct HoldsTensors {
  virtual ~HoldsTensors() = default;
  // Visits what is in memory now. It must not reload or recompute anything.
  virtual void visit_held(FunctionRef<void(const at::Tensor&)> visit) const = 0;
};

}  // namespace torchmem::graph
