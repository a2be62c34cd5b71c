// LibTorch's free-memory callbacks run under the allocator's lock and are not told the size, so
// collecting there can deadlock, and cannot be exact. A wrapper around the allocator has neither
// problem: it sees each request first, holds no lock, and can try again after a failure.
#include <c10/cuda/CUDAFunctions.h>

#include <map>

#include "libtorch/memory/cuda/forwarding_allocator.h"
#include "libtorch/memory/cuda/pool.h"
#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory::cuda {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

class ManagedAllocator final : public ForwardingAllocator {
 public:
  ManagedAllocator(Manager& manager, CUDAAllocator* original)
      : manager_(manager), cards_{*original} {
    inner = original;
  }

  c10::DataPtr allocate(std::size_t size) override {
    if (size == 0 || size > static_cast<std::size_t>(kNoLimit) || !inner->initialized()) {
      return inner->allocate(size);
    }
    return request(manager_, pool(c10::cuda::current_device()), static_cast<Bytes>(size));
  }

  CudaPool& pool(c10::DeviceIndex index) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto [entry, is_new] = pools_.try_emplace(index, cards_, index);
    if (is_new) manager_.add(entry->second);
    return entry->second;
  }

 private:
  Manager& manager_;
  Cards cards_;
  std::mutex mutex_;
  std::map<c10::DeviceIndex, CudaPool> pools_;
};

ManagedAllocator* managed = nullptr;

// Stands in for R torch's callback, which collects by shares of the whole card. That one still runs
// whenever we do not manage, but only on the main thread. On any other it waits for ever unless
// $backward() started the pass, so there the manager collects, once a request has failed.
class GuardedCallback final : public c10::FreeMemoryCallback {
 public:
  GuardedCallback(const Manager& manager, c10::FreeMemoryCallback& original)
      : manager_(manager), original_(original) {}
  bool Execute() override {
    return !manager_.is_managing() && manager_.on_main_thread() && original_.Execute();
  }

 private:
  const Manager& manager_;
  c10::FreeMemoryCallback& original_;
};

void take_over_callback(const Manager& manager) {
  // LibTorch's macro turns the name into text, quotes and all.
  const std::string key = R"("garbage_collector_callback")";
  auto* registry = c10::FreeCudaMemoryCallbacksRegistry();
  if (!registry->Has(key)) return;
  const std::shared_ptr<c10::FreeMemoryCallback> original = registry->Create(key);
  registry->Register(
      key, [&manager, original] { return std::make_unique<GuardedCallback>(manager, *original); },
      c10::REGISTRY_PREFERRED);
}

}  // namespace

void attach(Manager& manager) {
  managed = new ManagedAllocator(manager, caching::get());
  caching::allocator.store(managed);
  take_over_callback(manager);
}

Pool* find_card(Manager& /*manager*/, int index) {
  const c10::DeviceIndex count = c10::cuda::device_count();
  if (count == 0 || index >= count) return nullptr;
  if (!managed->initialized()) managed->init(count);
  return &managed->pool(index < 0 ? c10::cuda::current_device()
                                  : static_cast<c10::DeviceIndex>(index));
}

}  // namespace torchmem::memory::cuda
