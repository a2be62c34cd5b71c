// The blocks of main memory that hold copies of a card's storages. They count as allocated there.
// Pinning is slow, so a block that is no longer needed is kept for the next copy of about its size.
// It does no locking.
#pragma once

#include <c10/core/Allocator.h>

#include <map>

#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory {

struct HostCopy {
  // It allocates, and so may collect and spill.
  HostCopy(c10::Device of_card, Bytes for_size);

  const c10::Device card;
  const Bytes size;
  const c10::DataPtr data;
  const std::unique_ptr<cuda::HostLink> link;
  bool is_in_file = false;
};

class HostCopies {
 public:
  // The block returns here when its last owner lets go.
  std::shared_ptr<HostCopy> share(std::unique_ptr<HostCopy> block);
  // A spare one, or null.
  std::shared_ptr<HostCopy> take(c10::Device card, Bytes size);

  Bytes spare_size() const;
  // Frees those that have been spare since before this time.
  void release_idle(double seconds);

 private:
  struct Spare {
    std::unique_ptr<HostCopy> block;
    double since;
  };

  std::multimap<std::pair<c10::DeviceIndex, Bytes>, Spare> spare_;
};

}  // namespace torchmem::memory
