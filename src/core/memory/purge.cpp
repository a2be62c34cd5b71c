#include "core/memory/purge.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "core/memory/system.h"

namespace torchmem::memory {
namespace {

// A multiple of every system's page.
constexpr Bytes kAlignment = 64 * kKiB;
constexpr Bytes kBlock = 4 * kMiB;

}  // namespace

bool keeps_free_pages(const Allocate& allocate) {
  constexpr Bytes kSize = 4 * kBlock;
  std::shared_ptr<void> block = allocate(kSize);
  if (!block) return true;
  std::memset(block.get(), 0, kSize);
  const Bytes held = resident_bytes();
  block.reset();
  trim_heap();
  return resident_bytes() > held - kSize / 2;
}

void purge_free_pages(const Allocate& allocate) {
  std::vector<std::shared_ptr<void>> blocks;
  Bytes lowest = resident_bytes();
  // Pages that are already purged may come before those that are not. Taking them costs no memory,
  // but Windows counts them as committed.
  const Bytes most_in_vain = std::min(lowest, system_memory().free) / 2;
  for (Bytes in_vain = 0; in_vain <= std::max(most_in_vain, kBlock);) {
    char* const data = static_cast<char*>(blocks.emplace_back(allocate(kBlock)).get());
    if (data == nullptr) return;
    const auto lead = static_cast<Bytes>(-reinterpret_cast<std::uintptr_t>(data) % kAlignment);
    discard_pages(data + lead, (kBlock - lead) / kAlignment * kAlignment);
    const Bytes resident = resident_bytes();
    if (resident > lowest - kAlignment) in_vain += kBlock;
    lowest = std::min(lowest, resident);
  }
}

}  // namespace torchmem::memory
