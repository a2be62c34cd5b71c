#include "core/memory/memory.h"

#include <c10/core/CPUAllocator.h>

#include "core/error.h"
#include "core/memory/cpu_pool.h"
#include "core/memory/cuda_support.h"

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
    cuda::attach(*created);
    return created;
  }();
  return *instance;
}

c10::Device find_device(const std::string& name) {
  manager();
  if (name == "cpu") return c10::kCPU;
  if (name.empty()) return cuda::open_device(-1).value_or(c10::kCPU);
  const c10::Device wanted(name);
  if (const auto found = wanted.is_cuda() ? cuda::open_device(wanted.index()) : std::nullopt)
    return *found;
  throw InputError("`device` must be one that this machine and this build have, not ", name, ".");
}

}  // namespace torchmem::memory
