#include "core/cuda/device.h"

#include <algorithm>
#include <future>
#include <limits>
#include <memory>

#include "core/cuda/libraries.h"

namespace torchmem::cuda {
namespace {

// A block that wants more shared memory must ask for it.
constexpr int kUsualShared = 48 << 10;

}  // namespace

// Makes the card's context this thread's for a while.
class Device::Current {
 public:
  explicit Current(Device& device) {
    std::call_once(device.opened_, [&] {
      device.opening_ = driver().cuDevicePrimaryCtxRetain(&device.context_, device.handle_);
    });
    check_driver(device.opening_, "open the card");
    check_driver(driver().cuCtxPushCurrent_v2(device.context_), "select the card");
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    void* context = nullptr;
    driver().cuCtxPopCurrent_v2(&context);
  }
};

Launch Kernel::prepare(std::int64_t blocks, std::string arguments) const {
  if (blocks > std::numeric_limits<int>::max()) throw Failure(blocks, " blocks are too many");
  return {function_, static_cast<unsigned>(blocks), threads_, shared_bytes_, std::move(arguments)};
}

void Device::run(std::vector<Launch> launches) {
  const Current current(*this);
  void* const stream = current_stream(index_);
  if (graphs_.try_launch(launches, stream)) return;
  for (Launch& launch : launches) {
    void* arguments = launch.arguments.data();
    check_driver(driver().cuLaunchKernel(launch.function, launch.blocks, 1, 1, launch.threads, 1, 1,
                                         launch.shared_bytes, stream, &arguments, nullptr),
                 "launch a kernel");
  }
}

void Kernel::run(Launch launch) const { device_->run({std::move(launch)}); }

Device& Device::at(int index) {
  static std::mutex mutex;
  static auto* const devices = new std::map<int, Device*>;
  const std::lock_guard<std::mutex> lock(mutex);
  Device*& device = (*devices)[index];
  if (device == nullptr) device = new Device(index);
  return *device;
}

Device::Device(int index) : index_(index) {
  check_driver(driver().cuDeviceGet(&handle_, index), "find the card");
  const auto attribute = [&](int which) {
    int value = 0;
    check_driver(driver().cuDeviceGetAttribute(&value, which, handle_), "describe the card");
    return value;
  };
  capability_ = 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor);
  char name[256] = {};
  check_driver(driver().cuDeviceGetName(name, sizeof(name) - 1, handle_), "name the card");
  name_ = concatenate(name, " (sm_", capability_, ")");
  card_ = {target_for(capability_), attribute(kProcessorCount),
           std::max(attribute(kMostSharedPerBlock), kUsualShared), attribute(kSharedPerProcessor),
           name_.find("GeForce") != std::string::npos};
}

std::vector<Kernel> Device::load(const std::vector<KernelSource>& sources) {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::map<std::string, std::future<Binary>> compiling;
  for (const KernelSource& source : sources) {
    const std::string text = source.text();
    if (kernels_.count(text) > 0 || compiling.count(text) > 0) continue;
    compiling[text] = std::async([&] { return compile(source, capability_); });
  }
  std::vector<Kernel> loaded;
  for (const KernelSource& source : sources) {
    const std::string text = source.text();
    if (kernels_.count(text) == 0) kernels_.emplace(text, load(source, compiling[text].get()));
    loaded.push_back(kernels_[text]);
  }
  return loaded;
}

Kernel Device::load(const KernelSource& source, const Binary& binary) {
  const Current current(*this);
  Kernel kernel;
  kernel.device_ = this;
  kernel.threads_ = source.threads;
  kernel.shared_bytes_ = source.shared_bytes;
  void* module = nullptr;
  check_driver(driver().cuModuleLoadData(&module, binary.image.c_str()), "load a kernel");
  check_driver(driver().cuModuleGetFunction(&kernel.function_, module, source.name().c_str()),
               "find a kernel");
  if (source.shared_bytes > kUsualShared) {
    check_driver(
        driver().cuFuncSetAttribute(kernel.function_, kMostDynamicShared, source.shared_bytes),
        "give a kernel its shared memory");
  }
  return kernel;
}

std::int64_t Device::free_bytes() {
  const Current current(*this);
  std::size_t free = 0;
  std::size_t total = 0;
  check_driver(driver().cuMemGetInfo_v2(&free, &total), "say what is free");
  return static_cast<std::int64_t>(free);
}

double Device::seconds(const std::function<void()>& work) {
  const auto mark = [&] {
    const Current current(*this);
    void* event = nullptr;
    check_driver(driver().cuEventCreate(&event, 0), "make an event");
    std::unique_ptr<void, int (*)(void*)> owner(event, driver().cuEventDestroy_v2);
    check_driver(driver().cuEventRecord(event, current_stream(index_)), "record an event");
    check_driver(driver().cuEventSynchronize(event), "finish its work");
    return owner;
  };
  const auto start = mark();
  work();
  const auto end = mark();
  const Current current(*this);
  float milliseconds = 0;
  check_driver(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "time its work");
  return milliseconds / 1e3;
}

}  // namespace torchmem::cuda
