#include <c10/core/CPUAllocator.h>

#include <future>

#include "libtorch/memory/memory.h"

#undef CHECK
#include <catch2/catch.hpp>

using namespace torchmem::memory;

namespace {

Pool& cpu() { return pool_of(c10::kCPU); }

// Returns the number of requests that were refused.
int churn(int seed) {
  int refused = 0;
  std::vector<c10::DataPtr> held(4);
  for (int i = 0; i < 3000; ++i) {
    try {
      held[i % 4] = c10::GetCPUAllocator()->allocate(1 + (i * 7919 + seed * 104729) % (1 << 20));
      *static_cast<char*>(held[i % 4].get()) = 1;
    } catch (const c10::OutOfMemoryError&) {
      ++refused;
    }
  }
  return refused;
}

template <class Meanwhile>
int churn_on_threads(const Meanwhile& meanwhile) {
  std::vector<std::future<int>> threads;
  for (int seed = 0; seed < 4; ++seed)
    threads.push_back(std::async(std::launch::async, churn, seed));
  for (int i = 0; i < 200; ++i) meanwhile(i);
  int refused = 0;
  for (auto& thread : threads) refused += thread.get();
  return refused;
}

}  // namespace

TEST_CASE("counts stay exact while threads allocate and the manager is switched") {
  manager().connect({[](Collection) {}, {}});
  const Bytes before = manager().stats(cpu()).allocated;
  const int refused = churn_on_threads([](int i) {
    if (i % 7 == 0) manager().set_managing(true);
    if (i % 11 == 0) manager().set_managing(false);
    manager().mark_step();
    manager().host_collected(i % 2 == 0);
    Manager::PeakWatch(manager(), cpu()).take();
  });
  manager().set_managing(false);
  CHECK(refused == 0);
  CHECK(manager().stats(cpu()).allocated == before);
  CHECK(manager().stats(cpu()).reserved == before);
}

TEST_CASE("threads cannot pass the limit together") {
  manager().set_managing(true);
  const Bytes limit = manager().stats(cpu()).allocated + kMiB;
  cpu().set_limit(limit);
  manager().reset_peak(cpu());
  Bytes most_reserved = 0;
  const int refused = churn_on_threads(
      [&](int) { most_reserved = std::max(most_reserved, manager().stats(cpu()).reserved); });
  CHECK(refused > 0);
  CHECK(most_reserved <= limit);
  CHECK(manager().stats(cpu()).peak <= limit);
  manager().set_managing(false);
}
