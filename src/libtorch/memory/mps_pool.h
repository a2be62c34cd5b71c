// An Apple GPU's memory, read from LibTorch's own counters.
#pragma once

#include <ATen/detail/MPSHooksInterface.h>

#include "core/memory/pool.h"

namespace torchmem::memory {

class MpsPool final : public SampledPool {
 public:
  MpsPool() : SampledPool("mps") {}

  Capacity capacity() override {
    const auto total = static_cast<Bytes>(hooks_.getRecommendedMaxMemory());
    return {std::max<Bytes>(total - read().reserved, 0), total};
  }
  void release() override { hooks_.emptyCache(); }

 private:
  Usage read() override {
    return {static_cast<Bytes>(hooks_.getCurrentAllocatedMemory()),
            static_cast<Bytes>(hooks_.getDriverAllocatedMemory())};
  }

  const at::MPSHooksInterface& hooks_ = at::detail::getMPSHooks();
};

}  // namespace torchmem::memory
