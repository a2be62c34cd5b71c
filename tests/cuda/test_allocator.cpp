// LibTorch's real caching allocator, on the stand-in runtime.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <future>

#include "core/error.h"
#include "core/memory/memory.h"

#undef CHECK
#include <catch2/catch_test_macros.hpp>

using namespace torchmem::memory;
namespace caching = c10::cuda::CUDACachingAllocator;

// libtorch_cuda calls this as it loads, and no header declares it.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*function)(DeviceIndex));
}

namespace c10 {
// Registered as R torch registers its own, before the manager exists.
int rival_calls = 0;
struct RivalCallback : FreeMemoryCallback {
  bool Execute() override { return ++rival_calls < 0; }
};
REGISTER_FREE_MEMORY_CALLBACK("garbage_collector_callback", RivalCallback)
}  // namespace c10

namespace {

const c10::Device kGpu(c10::kCUDA, 0);

c10::DataPtr allocate(Bytes mib) { return caching::get()->allocate(mib * kMiB); }

// A host whose dead tensors are freed only when it collects.
struct Host {
  Host() {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    // Before CUDA has started, the first time.
    manage();
    manager().unmanage();
    caching::init(1);
    manager().release(find_device("cuda"));
    manager().reset_peak(kGpu);
    manager().clear_log();
  }
  ~Host() { manager().unmanage(); }

  void manage() {
    manager().manage({[this](Collection) { garbage.clear(); }, {}});
  }

  // Leaves 300 MiB of garbage.
  void step() {
    for (int i = 0; i < 10; ++i) garbage.push_back(allocate(30));
    manager().mark_step();
  }

  static Stats stats() { return manager().stats(kGpu); }

  std::vector<c10::DataPtr> garbage;
};

}  // namespace

TEST_CASE_METHOD(Host, "stats account for the whole card") {
  const c10::DataPtr kept = allocate(100);
  allocate(50);
  const Stats now = stats();
  CHECK(now.allocated == 100 * kMiB);
  CHECK(now.reserved == 150 * kMiB);
  CHECK(now.total == 3072 * kMiB);
  CHECK(now.total - now.free - now.reserved == 200 * kMiB);  // the context
}

TEST_CASE_METHOD(Host, "the default device is the GPU, and a missing one is refused") {
  CHECK(find_device("") == kGpu);
  CHECK_THROWS_AS(find_device("cuda:1"), torchmem::InputError);
  CHECK(caching::name() == "native");
}

TEST_CASE_METHOD(Host, "peaks are exact, and reset to what is live") {
  const c10::DataPtr kept = allocate(100);
  allocate(400);
  manager().mark_step();
  allocate(40);
  manager().mark_step();
  CHECK(manager().steps(kGpu)[0].peak == 500 * kMiB);
  CHECK(manager().steps(kGpu)[1].peak == 140 * kMiB);
  CHECK(manager().reset_peak(kGpu) == 500 * kMiB);
  CHECK(stats().peak == 100 * kMiB);
}

TEST_CASE_METHOD(Host, "a user's collection releases the cache, and what is freed just after") {
  manage();
  for (int round = 0; round < 5; ++round) {
    garbage.push_back(allocate(100));
    allocate(60);
    manager().host_collected(true);
    garbage.clear();
    CHECK(stats().reserved == 0);
  }
}

TEST_CASE_METHOD(Host, "automatic collections keep a working set, and release an idle one") {
  manage();
  step();
  const Bytes released = stats().released;
  for (int i = 0; i < 10; ++i) {
    step();
    manager().host_collected(false);
  }
  CHECK(stats().released == released);
  CHECK(stats().reserved == 300 * kMiB);

  for (int i = 0; i < 4; ++i) {
    allocate(1);
    manager().mark_step();
  }
  manager().host_collected(false);
  CHECK(stats().reserved == 0);
}

TEST_CASE_METHOD(Host, "a small tensor pins a split segment") {
  allocate(2000);
  const c10::DataPtr pin = allocate(2);
  manager().release(kGpu);
  CHECK(stats().reserved == 2000 * kMiB);
  CHECK(stats().split == 1998 * kMiB);
}

TEST_CASE_METHOD(Host, "a request that cannot fit fails, is logged, and does no harm") {
  manage();
  const c10::DataPtr kept = allocate(2000);
  const Stats before = stats();
  CHECK_THROWS_AS(allocate(1000), c10::OutOfMemoryError);
  CHECK(stats().failures == before.failures + 1);
  CHECK(stats().retries > before.retries);
  CHECK(manager().steps(kGpu).back().refused == 1000 * kMiB);
  CHECK(manager().steps(kGpu).back().exact);
  CHECK(allocate(500).get() != nullptr);
}

TEST_CASE_METHOD(Host,
                 "a limit under a fifth of the card holds, and garbage alone never meets it") {
  manage();
  manager().set_limit(kGpu, 200 * kMiB);
  for (int i = 0; i < 50; ++i) {
    garbage.push_back(allocate(30));
    REQUIRE(stats().reserved <= 200 * kMiB);
  }
  CHECK(allocate(200).get() != nullptr);
  CHECK_THROWS_AS(allocate(202), c10::OutOfMemoryError);
  manager().unmanage();
  CHECK(allocate(2000).get() != nullptr);
}

TEST_CASE_METHOD(Host, "a second thread allocates and frees while the first collects") {
  manage();
  auto worker = std::async(std::launch::async, [] {
    for (int i = 0; i < 2000; ++i) allocate(1 + i % 40);
    return allocate(64);
  });
  for (int i = 0; i < 50; ++i) step();
  const c10::DataPtr kept = worker.get();
  garbage.clear();
  CHECK(stats().allocated == 64 * kMiB);
}

TEST_CASE_METHOD(Host, "R torch's callback runs only while we do not manage") {
  const int before = c10::rival_calls;
  const c10::DataPtr first = allocate(30);
  CHECK(c10::rival_calls == before + 1);
  manage();
  const c10::DataPtr second = allocate(30);
  CHECK(c10::rival_calls == before + 1);
}

TEST_CASE_METHOD(Host,
                 "a loop with lazily freed blocks fails unmanaged, and runs flat when managed") {
  const auto loop = [&] {
    for (int i = 0; i < 100; ++i) step();
  };
  CHECK_THROWS_AS(loop(), c10::OutOfMemoryError);

  garbage.clear();
  manage();
  manager().release(kGpu);
  manager().clear_log();
  loop();
  for (const StepRecord& record : manager().steps(kGpu)) CHECK(record.peak == 300 * kMiB);
  CHECK(stats().reserved == 300 * kMiB);
}
