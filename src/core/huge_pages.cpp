#include "core/huge_pages.h"

#include <atomic>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>
#endif

namespace torchmem {
namespace {

std::atomic<bool> are_heaps_advised{false};

}  // namespace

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
  if (bytes > kAlwaysMapped || are_heaps_advised) advise_huge_pages(data, bytes);
}

void advise_heaps([[maybe_unused]] bool huge) {
#if defined(MADV_HUGEPAGE) && defined(__GLIBC__)
  // Each thread's heap is an unnamed mapping with this alignment.
  constexpr std::uintptr_t kThreadHeap = std::uintptr_t{64} << 20;
  std::string line;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), line);
  if (line.find("[madvise]") == std::string::npos) return;
  are_heaps_advised = huge;
  for (std::ifstream maps("/proc/self/maps"); std::getline(maps, line);) {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    int name = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): `name` says if all was read
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " rw-p %*s 00:00 0 %n", &start, &end, &name);
    if (name == 0) continue;
    const bool is_of_a_thread = line[name] == '\0' && start % kThreadHeap == 0;
    if (is_of_a_thread || line.compare(name, std::string::npos, "[heap]") == 0) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      madvise(reinterpret_cast<void*>(start), end - start, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    }
  }
#endif
}

}  // namespace torchmem
