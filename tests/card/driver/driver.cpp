// Stands in for NVIDIA's driver, as far as torchmem calls it. It is as strict about contexts,
// blocks and shared memory. A module is the text that nvrtc.cpp has passed through.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <stdexcept>

#include "../card.h"
#include "core/cuda/libraries.h"
#include "emulator.h"
#include "faults.h"
#include "graphs.h"
#include "kernels.h"

namespace {

using namespace torchmem::cuda;

constexpr int kInvalidValue = 1;
constexpr int kInvalidDevice = 101;
constexpr int kInvalidImage = 200;
constexpr int kInvalidContext = 201;
constexpr int kNotFound = 500;
constexpr int kIllegalAddress = 700;
constexpr int kOutOfResources = 701;
constexpr int kLaunchFailed = 719;

constexpr int kUsualShared = 48 << 10;
// The card's clock knows nothing of work. It moves on by this much with each launch.
constexpr float kLaunchMilliseconds = 0.01F;
constexpr float kSlowLaunch = 1000;

struct Function {
  std::string source;
  card::Kernel kernel;
  int device;
  int most_shared = kUsualShared;
};

// A context is its device's number, counting from one.
thread_local std::vector<void*> contexts;
float delay = 0;
int sticky_error = 0;

int current_device() {
  return contexts.empty() ? -1
                          : static_cast<int>(reinterpret_cast<std::intptr_t>(contexts.back())) - 1;
}

// In KiB, for one block and for one processor.
std::pair<int, int> shared_memory(int capability) {
  if (capability < 70) return {48, capability == 52 || capability == 61 ? 96 : 64};
  if (capability < 80) return capability == 70 ? std::pair(96, 96) : std::pair(64, 64);
  if (capability == 80) return {163, 164};
  return capability % 10 == 0 ? std::pair(227, 228) : std::pair(99, 100);
}

}  // namespace

std::size_t card::argument_bytes(const void* function) {
  return static_cast<const Function*>(function)->kernel.argument_bytes;
}

extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }

int cuGetErrorString(int status, const char** text) {
  *text = status == kOutOfResources ? "too many resources requested for launch"
                                    : "the simulated card cannot do this";
  return 0;
}

int cuDeviceGet(int* handle, int device) {
  *handle = device;
  return card::exists(device) ? 0 : kInvalidDevice;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "Simulated card");
  return 0;
}

int cuDeviceGetAttribute(int* value, int which, int device) {
  const int capability = card::capability(device);
  const std::pair<int, int> all[] = {{kProcessorCount, 4},
                                     {kCapabilityMajor, capability / 10},
                                     {kCapabilityMinor, capability % 10},
                                     {kMostSharedPerBlock, shared_memory(capability).first << 10},
                                     {kSharedPerProcessor, shared_memory(capability).second << 10}};
  for (const auto& [attribute, answer] : all) {
    if (attribute != which) continue;
    *value = answer;
    return 0;
  }
  return kInvalidValue;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  card::open_context(device);
  *context = reinterpret_cast<void*>(std::intptr_t{device} + 1);
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  contexts.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(void** context) {
  if (contexts.empty()) return kInvalidContext;
  *context = contexts.back();
  contexts.pop_back();
  return 0;
}

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  if (contexts.empty()) return kInvalidContext;
  *total = *free = card::open_context(current_device());
  return 0;
}

int cuModuleLoadData(void** module, const void* image) try {
  if (contexts.empty()) return kInvalidContext;
  static auto* const modules = new std::deque<Function>;
  const std::string source(static_cast<const char*>(image));
  *module = &modules->emplace_back(Function{source, card::find_kernel(source), current_device()});
  return 0;
} catch (const std::runtime_error&) {
  return kInvalidImage;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = module;
  const std::string& source = static_cast<Function*>(module)->source;
  return source.find(std::string(name) + "(") != std::string::npos ? 0 : kNotFound;
}

int cuFuncSetAttribute(void* handle, int which, int value) {
  auto& function = *static_cast<Function*>(handle);
  const int most = shared_memory(card::capability(function.device)).first << 10;
  if (which != kMostDynamicShared || value > most) return kInvalidValue;
  function.most_shared = value;
  return 0;
}

int cuLaunchKernel(void* handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                   void* /*stream*/, void** arguments, void** /*extra*/) try {
  const auto& function = *static_cast<Function*>(handle);
  if (function.device != current_device()) return kInvalidContext;
  if (blocks == 0 || threads == 0 || threads > 1024 || threads % 32 != 0 ||
      blocks_y * blocks_z * threads_y * threads_z != 1 ||
      static_cast<int>(shared) > function.most_shared) {
    return kInvalidValue;
  }
  if (card::has_fault("launch", function.source)) return kOutOfResources;
  if (card::has_fault("crash", function.source)) std::raise(SIGKILL);
  if (card::has_fault("address", function.source)) sticky_error = kIllegalAddress;
  if (sticky_error != 0) return sticky_error;
  card::count_launch(function.device);
  if (card::has_fault("slow", function.source)) delay += kSlowLaunch;
  if (card::has_fault("wrong", function.source)) blocks /= 2;
  card::emulate({static_cast<int>(blocks), static_cast<int>(threads), static_cast<int>(shared),
                 card::capability(function.device)},
                function.kernel.bind(arguments[0], function.device));
  return 0;
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "The simulated card: %s\n", error.what());
  return kLaunchFailed;
}

int cuEventCreate(void** event, unsigned /*flags*/) {
  *event = new double(0);
  return contexts.empty() ? kInvalidContext : 0;
}

int cuEventRecord(void* event, void* /*stream*/) {
  *static_cast<double*>(event) =
      kLaunchMilliseconds * (static_cast<double>(card::counts().launches) + delay);
  return 0;
}

int cuEventSynchronize(void* /*event*/) {
  card::count_synchronisation();
  return sticky_error;
}

int cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  *milliseconds = static_cast<float>(*static_cast<double*>(end) - *static_cast<double*>(start));
  return 0;
}

int cuEventDestroy_v2(void* event) {
  delete static_cast<double*>(event);
  return 0;
}

}  // extern "C"

// Each has the type that torchmem calls it by.
#define SAME_TYPE(name, ...) static_assert(std::is_same_v<decltype(&name), decltype(Driver::name)>);
TORCHMEM_DRIVER_FUNCTIONS(SAME_TYPE)
