#include <c10/core/CPUAllocator.h>

#include <future>

#include "core/memory/memory.h"

#undef CHECK
#include <catch2/catch_test_macros.hpp>

using namespace torchmem::memory;

namespace {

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
  const Bytes before = manager().stats(c10::kCPU).allocated;
  const int refused = churn_on_threads([](int i) {
    if (i % 7 == 0) manager().manage({[](Collection) {}, {}});
    if (i % 11 == 0) manager().unmanage();
    manager().mark_step();
    manager().host_collected(i % 2 == 0);
    Manager::PeakWatch(manager(), c10::kCPU).take();
  });
  manager().unmanage();
  CHECK(refused == 0);
  CHECK(manager().stats(c10::kCPU).allocated == before);
  CHECK(manager().stats(c10::kCPU).reserved == before);
}

TEST_CASE("threads cannot pass the limit together") {
  manager().manage({[](Collection) {}, {}});
  const Bytes limit = manager().stats(c10::kCPU).allocated + kMiB;
  manager().set_limit(c10::kCPU, limit);
  manager().reset_peak(c10::kCPU);
  Bytes most_reserved = 0;
  const int refused = churn_on_threads(
      [&](int) { most_reserved = std::max(most_reserved, manager().stats(c10::kCPU).reserved); });
  CHECK(refused > 0);
  CHECK(most_reserved <= limit);
  CHECK(manager().stats(c10::kCPU).peak <= limit);
  manager().unmanage();
}
