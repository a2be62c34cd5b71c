// What LibTorch and R torch ask libtorch_cuda about the machine.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <set>

#include "card.h"

// libtorch_cuda calls this as it loads, and no header declares it.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*function)(DeviceIndex));
}

namespace {

struct PinnedAllocator final : c10::Allocator {
  static PinnedAllocator& instance() {
    static auto* const pinned = new PinnedAllocator;
    return *pinned;
  }

  c10::DataPtr allocate(std::size_t size) override {
    void* const data = c10::alloc_cpu(size);
    const std::lock_guard<std::mutex> lock(mutex);
    blocks.insert(data);
    return {data, data, free, c10::kCPU};
  }

  static void free(void* data) {
    const std::lock_guard<std::mutex> lock(instance().mutex);
    instance().blocks.erase(data);
    c10::free_cpu(data);
  }

  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }

  std::mutex mutex;
  std::set<const void*> blocks;
};

}  // namespace

namespace at {

// The registry finds it by this name.
struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*arguments*/) {}

  void init() const override { c10::cuda::CUDACachingAllocator::init(deviceCount()); }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasCUDART() const override { return true; }
  long versionCUDART() const override { return CUDART_VERSION; }
  int getNumGPUs() const override { return deviceCount(); }
  DeviceIndex deviceCount() const override { return c10::cuda::device_count(); }
  DeviceIndex current_device() const override { return c10::cuda::current_device(); }
  DeviceIndex getCurrentDevice() const override { return current_device(); }
  bool hasPrimaryContext(DeviceIndex index) const override { return card::has_context(index); }

  void deviceSynchronize(DeviceIndex index) const override {
    const c10::cuda::CUDAGuard guard(Device(kCUDA, index));
    c10::cuda::device_synchronize();
  }

  const Generator& getDefaultGenerator(DeviceIndex index) const override {
    static const auto* const generators = [this] {
      auto* all = new std::vector<Generator>(deviceCount());
      std::generate(all->begin(), all->end(), [] { return detail::createCPUGenerator(); });
      return all;
    }();
    return generators->at(index < 0 ? current_device() : index);
  }

  Allocator* getCUDADeviceAllocator() const override {
    return c10::cuda::CUDACachingAllocator::get();
  }
  Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::instance(); }
  bool isPinnedPtr(const void* data) const override {
    const std::lock_guard<std::mutex> lock(PinnedAllocator::instance().mutex);
    return PinnedAllocator::instance().blocks.count(data) > 0;
  }
};

REGISTER_CUDA_HOOKS(CUDAHooks)

const bool kKnowsContexts = [] {
  c10::cuda::_internal::setHasPrimaryContext([](DeviceIndex i) { return card::has_context(i); });
  return true;
}();

}  // namespace at

// torchmem launches its kernels on this stream.
extern "C" std::int32_t aoti_torch_get_current_cuda_stream(std::int32_t device, void** stream) {
  *stream = c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device)).stream();
  return 0;
}

// R torch's runtime for CUDA links to these three.

namespace at::cuda {
cudaDeviceProp* getDeviceProperties(DeviceIndex index) {
  thread_local cudaDeviceProp properties;
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  return &properties;
}
}  // namespace at::cuda

namespace torch::cuda {
void _record_memory_history(std::optional<std::string> /*enabled*/,
                            std::optional<std::string> /*context*/, const std::string& /*stacks*/,
                            std::size_t /*most*/, bool /*clear*/, bool /*compiled*/,
                            bool /*global*/) {
  TORCH_CHECK(false, "The simulated card keeps no history.");
}
std::string _memory_snapshot_pickled() {
  TORCH_CHECK(false, "The simulated card has no snapshots.");
}
}  // namespace torch::cuda
