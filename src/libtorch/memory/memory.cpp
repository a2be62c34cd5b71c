#include "libtorch/memory/memory.h"

#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include "core/error.h"
#include "libtorch/memory/cpu_pool.h"
#include "libtorch/memory/cuda_support.h"
#include "libtorch/memory/engine.h"
#include "libtorch/memory/mps_pool.h"

namespace torchmem::memory {
namespace {

constexpr std::uint8_t kAboveRTorch = 2;  // R torch installs its allocator with priority 1

constexpr Bytes kSurelyFits = 16 * kMiB;  // not worth asking the system about
// What a device whose memory is not counted is taken to have left.
constexpr Bytes kUncountedRoom = 256 * kMiB;

class CpuAllocator final : public c10::Allocator {
 public:
  explicit CpuAllocator(Manager& manager) : manager_(manager) {}

  c10::DataPtr allocate(std::size_t size) override {
    return request(manager_, CpuPool::instance(), static_cast<Bytes>(size));
  }
  c10::DeleterFnPtr raw_deleter() const override { return CpuPool::deleter; }
  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  Manager& manager_;
};

Pool* pool_or_null(c10::Device device) {
  return device.is_cuda() ? find_card(device.index())
                          : manager().find(c10::DeviceTypeName(device.type(), true));
}

}  // namespace

Manager& manager() {
  // Never destroyed: tensors are still freed while the process exits.
  static Manager* const instance = [] {
    auto* created = new Manager(autograd_activity);
    created->add(CpuPool::instance());
    static auto* const allocator = new CpuAllocator(*created);
    c10::SetCPUAllocator(allocator, kAboveRTorch);
    install_engine(*created);
    cuda::attach(*created);
    if (at::detail::getMPSHooks().hasMPS()) {
      static auto* const mps = new MpsPool;
      created->add(*mps);
    }
    return created;
  }();
  return *instance;
}

Pool* find_card(int index) { return cuda::find_card(manager(), index); }

void sample_requests() {}

Collect collect_through_hooks(const std::vector<const void*>& tensors) {
  std::vector<at::Tensor> by_kind;
  by_kind.reserve(tensors.size());
  for (const void* tensor : tensors) by_kind.push_back(*static_cast<const at::Tensor*>(tensor));
  return [by_kind](Collection kind) {
    const at::Tensor& tensor = by_kind.at(static_cast<std::size_t>(kind));
    try {
      for (const auto& hook : torch::autograd::impl::hooks(tensor)) (*hook)({tensor.detach()});
    } catch (...) {  // NOLINT(bugprone-empty-catch): the request then fails with its own error
    }
  };
}

Pool& pool_of(c10::Device device) {
  if (Pool* found = pool_or_null(device)) return *found;
  throw InputError("`device` must be one whose memory torchmem can count, not ", device.str(), ".");
}

Bytes headroom(c10::Device device, Bytes wanted) {
  Pool* const pool = pool_or_null(device);
  if (pool == nullptr) return std::min(wanted, kUncountedRoom);
  const Usage usage = pool->usage();
  const Bytes at_hand = std::max(kSurelyFits, usage.reserved - usage.allocated);
  if (wanted <= std::min(at_hand, usage.limit - usage.allocated)) return wanted;
  return std::min(wanted, headroom(*pool));
}

}  // namespace torchmem::memory
