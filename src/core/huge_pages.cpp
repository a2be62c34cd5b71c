#include "core/huge_pages.h"

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace torchmem {

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::int64_t kHugePage = std::int64_t{2} << 20;
  static const std::int64_t page = sysconf(_SC_PAGESIZE);
  if (bytes < kHugePage) return;
  const auto lead = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(data) % page);
  madvise(static_cast<char*>(data) + lead, (bytes - lead) / page * page, MADV_HUGEPAGE);
#endif
}

void advise_if_mapped(void* data, std::int64_t bytes) {
  constexpr std::int64_t kAlwaysMapped = std::int64_t{32} << 20;
  if (bytes > kAlwaysMapped) advise_huge_pages(data, bytes);
}

}  // namespace torchmem
