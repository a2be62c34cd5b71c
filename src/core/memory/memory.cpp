#include "core/memory/memory.h"

#include <c10/core/CPUAllocator.h>

#include "core/memory/cpu_pool.h"

namespace torchmem::memory {
namespace {

constexpr std::uint8_t kAboveRTorch = 2;  // R torch installs its allocator with priority 1

class CpuAllocator final : public c10::Allocator {
 public:
  CpuAllocator(Manager& manager, CpuPool& pool) : manager_(manager), pool_(pool) {}

  c10::DataPtr allocate(std::size_t size) override {
    return manager_.allocate(pool_, static_cast<Bytes>(size));
  }
  c10::DeleterFnPtr raw_deleter() const override { return CpuPool::deleter; }
  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  Manager& manager_;
  CpuPool& pool_;
};

}  // namespace

Manager& manager() {
  // Never destroyed: tensors are still freed while the process exits.
  static Manager* const instance = [] {
    auto* created = new Manager;
    created->add(CpuPool::instance());
    static auto* const allocator = new CpuAllocator(*created, CpuPool::instance());
    c10::SetCPUAllocator(allocator, kAboveRTorch);
    return created;
  }();
  return *instance;
}

}  // namespace torchmem::memory
