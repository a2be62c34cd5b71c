#include "libtorch/memory/pages.h"

#include <ATen/ops/empty.h>
#include <sys/mman.h>
#include <unistd.h>

namespace torchmem::memory {
namespace {

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Bytes size) {
#ifdef MADV_HUGEPAGE
  constexpr Bytes kHugePage = 2 * kMiB;
  const Bytes page = whole_pages(1);
  if (size < kHugePage) return;
  const auto lead = static_cast<Bytes>(-reinterpret_cast<std::uintptr_t>(data) % page);
  madvise(static_cast<char*>(data) + lead, (size - lead) / page * page, MADV_HUGEPAGE);
#endif
}

}  // namespace

Bytes whole_pages(Bytes size) {
  static const Bytes page = sysconf(_SC_PAGESIZE);
  return (size + page - 1) / page * page;
}

void* map_pages(Bytes size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  advise_huge_pages(data, size);
  return data;
}

void unmap_pages(void* data, Bytes size) { munmap(data, size); }

at::Tensor large_empty(at::IntArrayRef sizes, const at::TensorOptions& options) {
  // Smaller blocks may share malloc's heap, where the advice would outlive them.
  constexpr Bytes kAlwaysMapped = 32 * kMiB;
  at::Tensor tensor = at::empty(sizes, options);
  const auto size = static_cast<Bytes>(tensor.nbytes());
  if (tensor.is_cpu() && size > kAlwaysMapped) advise_huge_pages(tensor.data_ptr(), size);
  return tensor;
}

}  // namespace torchmem::memory
