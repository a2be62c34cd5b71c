// Stands in for the two functions by which c10 allocates on the CPU.
#include <new>

#include "mimalloc.h"

namespace c10 {
namespace {
const Mimalloc kMimalloc;
}

void* alloc_cpu(std::size_t size) {
  void* const data = size > 0 ? kMimalloc.allocate(size, 64) : nullptr;
  if (size > 0 && data == nullptr) throw std::bad_alloc();
  return data;
}

void free_cpu(void* data) { kMimalloc.free(data); }

}  // namespace c10
