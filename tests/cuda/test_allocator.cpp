// The manager, on LibTorch's real caching allocator.
#include <c10/cuda/CUDAGuard.h>

#include <future>

#include "core/error.h"
#include "host.h"

namespace caching = c10::cuda::CUDACachingAllocator;

namespace c10 {
// Registered as R torch registers its own, before the manager exists.
int rival_calls = 0;
struct RivalCallback : FreeMemoryCallback {
  bool Execute() override { return ++rival_calls < 0; }
};
REGISTER_FREE_MEMORY_CALLBACK("garbage_collector_callback", RivalCallback)
}  // namespace c10

namespace {

c10::DataPtr allocate(Bytes mib) { return caching::get()->allocate(mib * kMiB); }

struct Host : CardHost {
  // Makes 300 MiB of garbage, of which 60 MiB fit under the manager's goal.
  void step() {
    for (int i = 0; i < 10; ++i) garbage.push_back(allocate(30));
    manager().mark_step();
  }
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
  CHECK(find_card(-1) == &gpu());
  CHECK_THROWS_AS(pool_of(c10::Device("cuda:2")), torchmem::InputError);
  CHECK(caching::name() == "native");
}

TEST_CASE_METHOD(Host, "peaks are exact, and reset to what is live") {
  const c10::DataPtr kept = allocate(100);
  allocate(400);
  manager().mark_step();
  allocate(40);
  manager().mark_step();
  CHECK(manager().steps(gpu())[0].peak == 500 * kMiB);
  CHECK(manager().steps(gpu())[1].peak == 140 * kMiB);
  CHECK(manager().reset_peak(gpu()) == 500 * kMiB);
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
  CHECK(stats().reserved == 60 * kMiB);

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
  gpu().release();
  CHECK(stats().reserved == 2000 * kMiB);
  CHECK(stats().split == 1998 * kMiB);
}

TEST_CASE_METHOD(Host, "a request that cannot fit fails, is logged, and does no harm") {
  manage();
  const c10::DataPtr kept = allocate(2000);
  const Stats before = stats();
  CHECK_THROWS_WITH(allocate(1000),
                    StartsWith("CUDA out of memory. Tried to allocate 1000.00 MiB"));
  CHECK(stats().failures == before.failures + 1);
  CHECK(stats().retries > before.retries);
  CHECK(manager().steps(gpu()).back().refused == 1000 * kMiB);
  CHECK(manager().steps(gpu()).back().exact);
  CHECK(allocate(500).get() != nullptr);
}

TEST_CASE_METHOD(Host,
                 "a limit under a fifth of the card holds, and garbage alone never meets it") {
  manage();
  gpu().set_limit(200 * kMiB);
  for (int i = 0; i < 50; ++i) {
    garbage.push_back(allocate(30));
    REQUIRE(stats().reserved <= 200 * kMiB);
  }
  CHECK(allocate(200).get() != nullptr);
  CHECK_THROWS_WITH(allocate(202),
                    StartsWith("torchmem: CUDA out of memory.") && Contains("200.00 MiB allowed"));
  manager().set_managing(false);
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

TEST_CASE_METHOD(Host,
                 "R torch's callback runs only while we do not manage, and on the main thread") {
  const int before = c10::rival_calls;
  const c10::DataPtr first = allocate(30);
  CHECK(c10::rival_calls == before + 1);
  const c10::DataPtr elsewhere = std::async(std::launch::async, allocate, 30).get();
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
  gpu().release();
  manager().clear_log();
  loop();
  for (const StepRecord& record : manager().steps(gpu())) CHECK(record.peak == 60 * kMiB);
  CHECK(stats().reserved == 60 * kMiB);
}

TEST_CASE_METHOD(Host, "an idle card never empties a busy one's cache") {
  manage();
  {
    const c10::cuda::CUDAGuard guard(1);
    allocate(100);
  }
  step();
  const card::Counts warm = card::counts();
  for (int i = 0; i < 10; ++i) {
    step();
    manager().host_collected(false);
    manager().stats(*find_card(1));
  }
  CHECK(card::counts().frees == warm.frees);

  // A user's collection empties both, and then the idle one must stop draining.
  manager().host_collected(true);
  CHECK(manager().stats(*find_card(1)).reserved == 0);
  step();
  const card::Counts again = card::counts();
  for (int i = 0; i < 10; ++i) {
    step();
    find_card(1)->release();
  }
  CHECK(card::counts().frees == again.frees);
  CHECK(card::counts().mallocs == again.mallocs);
}

// It needs a process in which nothing has used card 1.
TEST_CASE_METHOD(Host, "no context is opened on a card that nobody has used") {
  manage();
  Pool& other = *find_card(1);
  other.set_limit(100 * kMiB);
  step();
  manager().host_collected(true);
  CHECK(manager().stats(other).total == 3072 * kMiB);
  CHECK(manager().stats(other).free == kUnknown);
  CHECK_FALSE(card::has_context(1));

  const c10::cuda::CUDAGuard guard(1);
  CHECK_THROWS_WITH(allocate(200), Contains("GPU 1;"));
}
