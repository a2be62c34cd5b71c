// Notices when main memory is about to run out, as the system would kill the process and not
// refuse.
#pragma once

#include <algorithm>

#include "core/memory/pool.h"

namespace torchmem::memory {

class ShortageWatch {
 public:
  // Asking the system is slow, so it is asked once for this much growth.
  static constexpr Bytes kInterval = 64 * kMiB;
  // For the host's own objects, and for growth between two questions.
  static constexpr Bytes kReserve = 256 * kMiB;

  bool is_short(Pool& pool, const Usage& usage, Bytes request) {
    next_ = std::min(next_, usage.reserved + kInterval);
    if (request < next_ - usage.reserved) return false;
    next_ = usage.reserved + kInterval;
    const Bytes free = pool.capacity().free;
    return free != kUnknown && request > free + (usage.reserved - usage.allocated) - kReserve;
  }

 private:
  Bytes next_ = 0;  // the reserved size at which to ask again
};

}  // namespace torchmem::memory
