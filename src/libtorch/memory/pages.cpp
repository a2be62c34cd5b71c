#include "libtorch/memory/pages.h"

#include <ATen/ops/empty.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/huge_pages.h"

namespace torchmem::memory {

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

bool replace_pages(void* data, Bytes size) {
  return mmap(data, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
         MAP_FAILED;
}

at::Tensor large_empty(at::IntArrayRef sizes, const at::TensorOptions& options) {
  at::Tensor tensor = at::empty(sizes, options);
  if (tensor.is_cpu()) advise_if_mapped(tensor.data_ptr(), static_cast<Bytes>(tensor.nbytes()));
  return tensor;
}

}  // namespace torchmem::memory
