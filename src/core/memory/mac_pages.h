// Main memory as macOS counts it. The arithmetic is here so that every platform can test it.
#pragma once

#include <algorithm>

#include "core/memory/types.h"

namespace torchmem::memory {

struct MacPages {
  Bytes page_size;
  std::int64_t anonymous;  // programs' own, the purgeable ones among them
  std::int64_t purgeable, wired, compressor;
  bool is_pressure_critical;
};

// What is free is what Activity Monitor does not call used. macOS keeps some file cache even while
// it swaps hard, so under critical pressure nothing counts as free.
inline Capacity mac_memory(Bytes total, const MacPages& pages) {
  const Bytes used =
      (pages.anonymous - pages.purgeable + pages.wired + pages.compressor) * pages.page_size;
  return {pages.is_pressure_critical ? 0 : total - std::clamp<Bytes>(used, 0, total), total};
}

}  // namespace torchmem::memory
