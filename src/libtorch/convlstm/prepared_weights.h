// Keeps weights in their backends' layouts from one call to the next, as in a rollout of single
// steps.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <mutex>

#include "core/convlstm/host.h"

namespace torchmem::convlstm {

// Drop it when any weight changes: an optimizer's update need not leave a mark that it could see.
class PreparedWeights {
 private:
  friend class TensorHost;

  struct Entry {
    at::Tensor weight;  // held, so that no other tensor takes its address
    std::map<std::string, std::shared_ptr<PreparedWeight>> layouts;
  };

  std::mutex in_use_;  // for the length of a pass
  std::map<const void*, Entry> entries_;
};

}  // namespace torchmem::convlstm
