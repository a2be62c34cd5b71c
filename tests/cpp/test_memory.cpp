#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <c10/core/CPUAllocator.h>

#include <future>

#include "libtorch/memory/block_cache.h"
#include "libtorch/memory/memory.h"
#include "support.h"

using namespace torchmem::memory;

namespace {

Pool& cpu() { return pool_of(c10::kCPU); }

at::Tensor mib(Bytes count) { return at::empty({count * kMiB}, at::kByte); }

// A generational collector: what survives a minor collection needs a full one.
struct FakeSession {
  FakeSession() {
    const Collect collect = [this](Collection kind) {
      collections += kind == Collection::kFull ? 'F' : 'm';
      young.clear();
      if (kind == Collection::kFull) old.clear();
    };
    manager().connect({collect, collect});
    manager().set_managing(true);
    manager().clear_log();
  }
  ~FakeSession() {
    manager().set_managing(false);
    manager().connect({});
  }

  static Stats stats() { return manager().stats(cpu()); }
  static Bytes cached() { return stats().reserved - stats().allocated; }
  static std::vector<StepRecord> steps() { return manager().steps(cpu()); }

  void train(Bytes garbage) {
    young.push_back(mib(garbage));
    weight.exp().sum().backward();
  }

  const at::Tensor weight = at::ones({4}).requires_grad_();
  const Bytes base = stats().allocated;
  std::vector<at::Tensor> young, old;
  std::string collections;  // m for minor, F for full
};

}  // namespace

TEST_CASE("the cache splits blocks, and joins neighbours on demand") {
  std::vector<char> arena(kMiB);
  char* const start = arena.data();
  constexpr Bytes kUnit = 64 * kKiB;
  BlockCache cache;
  cache.put({start, 4 * kUnit}, {});
  cache.put({start + 4 * kUnit, 2 * kUnit}, {});
  cache.put({start + 7 * kUnit, 3 * kUnit}, {});
  CHECK(cache.take(7 * kUnit) == nullptr);
  CHECK(cache.take(3 * kUnit) == start + 7 * kUnit);
  CHECK(cache.take(5 * kUnit) == start);
  CHECK(cache.take(kUnit) == start + 5 * kUnit);
  CHECK(cache.size() == 0);
}

TEST_CASE("the cache evicts by steps or by seconds, and a used piece does not refresh the rest") {
  std::vector<char> arena(kMiB);
  BlockCache cache;
  cache.put({arena.data(), kMiB}, {1, 10});
  cache.put({cache.take(64 * kKiB), 64 * kKiB}, {5, 20});
  CHECK(cache.evict_idle({1, 10}).empty());
  CHECK(cache.evict_idle({2, 0}).at(0).size == kMiB - 64 * kKiB);
  CHECK(cache.evict_idle({0, 21}).at(0).size == 64 * kKiB);
}

TEST_CASE("unmanaged, the allocator counts exactly and keeps nothing") {
  const Bytes before = manager().stats(cpu()).allocated;
  manager().reset_peak(cpu());
  const at::Tensor kept = at::empty({1001}, at::kByte);
  mib(3);
  CHECK(FakeSession::stats().allocated == before + 1001);
  CHECK(FakeSession::stats().peak == before + 1001 + 3 * kMiB);
  CHECK(FakeSession::cached() == 0);
}

TEST_CASE_METHOD(FakeSession, "each backward ends a step, whose garbage is collected") {
  for (int i = 0; i < 5; ++i) train(40);
  REQUIRE(steps().size() == 5);
  for (const StepRecord& step : steps()) {
    CHECK(step.peak - base < 41 * kMiB);
    CHECK(step.garbage_freed == 40 * kMiB);
  }
  CHECK(collections == "Fmmmm");  // the first measures what is live
}

TEST_CASE_METHOD(FakeSession, "a little garbage is collected ever more rarely") {
  for (int i = 0; i < 20; ++i) train(1);
  CHECK(steps().size() == 20);
  CHECK(collections == "mmmm");
}

TEST_CASE_METHOD(FakeSession, "promoted garbage is collected too") {
  for (int i = 0; i < 30; ++i) {
    old.push_back(mib(20));
    train(40);
  }
  for (const StepRecord& step : steps()) CHECK(step.peak - base < 150 * kMiB);
}

TEST_CASE_METHOD(FakeSession, "a loop without backward stays flat") {
  manager().reset_peak(cpu());
  for (int i = 0; i < 200; ++i) young.push_back(mib(10));
  CHECK(stats().peak - base <= 140 * kMiB);
}

TEST_CASE_METHOD(FakeSession, "a nested backward, or a failed one, ends no step") {
  const at::Tensor hooked = weight.exp();
  bool fails = true;
  hooked.register_hook([&](const at::Tensor&) {
    if (fails) throw std::runtime_error("in a hook");
    const c10::AutoGradMode on(true);
    torch::autograd::grad({weight.exp().sum()}, {weight});
    mib(1);
  });
  const at::Tensor loss = hooked.exp().sum();
  CHECK_THROWS(loss.backward({}, true));
  CHECK(steps().empty());
  fails = false;
  loss.backward();
  CHECK(steps().size() == 1);
}

TEST_CASE_METHOD(FakeSession,
                 "an optimizer's temporaries belong to the step before, and are collected") {
  for (int i = 0; i < 3; ++i) {
    train(0);
    const c10::NoGradGuard no_grad;
    young.push_back(mib(50));
  }
  weight.exp();
  REQUIRE(steps().size() == 3);
  for (const StepRecord& step : steps()) CHECK((step.peak - base) / kMiB == 50);
}

TEST_CASE_METHOD(FakeSession, "marking tags the step that backward closed, once") {
  train(1);
  mib(1);
  CHECK(manager().mark_step() == 1);
  CHECK(manager().mark_step() == 2);
  train(1);
  CHECK(manager().mark_step() == 3);
}

TEST_CASE_METHOD(FakeSession,
                 "automatic collections keep the working set; a user's empties the cache") {
  mib(20);
  for (int i = 0; i < 5; ++i) {
    mib(4);
    manager().mark_step();
    manager().host_collected(false);
  }
  CHECK(cached() == 4 * kMiB);

  young.push_back(mib(8));
  manager().host_collected(true);
  young.clear();  // a finalizer that runs after the sentinel's
  CHECK(cached() == 0);
  mib(2);
  CHECK(cached() == 2 * kMiB);
}

TEST_CASE_METHOD(FakeSession, "shapes that never recur do not grow the cache") {
  for (Bytes size = 1; size <= 100; ++size) mib(size);
  CHECK(cached() <= 108 * kMiB);
}

TEST_CASE_METHOD(FakeSession, "at the limit it drops the cache, collects, and only then fails") {
  cpu().set_limit(base + 31 * kMiB);
  young.push_back(mib(10));
  old.push_back(mib(10));
  mib(10);
  const at::Tensor kept = mib(30);
  CHECK(collections == "mF");
  CHECK_THROWS_WITH(
      mib(2),
      Catch::Matchers::Matches(R"(torchmem: CPU out of memory. Tried to allocate 2.00 MiB \(.*MiB )"
                               R"(already allocated; .*MiB allowed\).\nRun mem_diagnose.*)"));
  CHECK(steps().back().refused == 2 * kMiB);
  CHECK(stats().allocated == base + 30 * kMiB);
}

TEST_CASE_METHOD(FakeSession, "a parallel loop, which cannot collect, is not refused for garbage") {
  const Threads two(2);
  // This loop is compiled into LibTorch, whereas at::parallel_for() would need OpenMP here.
  const auto ask_in_parallel = [](Bytes count) {
    at::Tensor items = at::empty({2});
    at::TensorIterator::nullary_op(items).for_each(
        [&](char**, const std::int64_t*, std::int64_t) { mib(count); }, 1);
  };
  cpu().set_limit(base + 31 * kMiB);
  young.push_back(mib(30));
  ask_in_parallel(4);
  CHECK(collections.empty());
  const at::Tensor kept = mib(30);
  CHECK(collections == "m");
  CHECK(stats().reserved <= base + 31 * kMiB);
  CHECK_THROWS_AS(ask_in_parallel(64), c10::OutOfMemoryError);
}

TEST_CASE_METHOD(FakeSession, "a request that no system could meet is an error") {
  CHECK_THROWS_AS(c10::GetCPUAllocator()->allocate(std::size_t{1} << 60), c10::OutOfMemoryError);
  CHECK_THROWS_AS(c10::GetCPUAllocator()->allocate(~std::size_t{0}), c10::OutOfMemoryError);
  CHECK(stats().allocated == base);
}

TEST_CASE_METHOD(FakeSession, "work set aside leaves no mark on the log") {
  {
    const Manager::Aside aside(manager());
    train(20);
    young.clear();
  }
  manager().mark_step();
  REQUIRE(steps().size() == 1);
  CHECK(steps()[0].peak - base < kMiB);
}

TEST_CASE_METHOD(FakeSession, "a refusal that its caller expects is logged as recovered") {
  cpu().set_limit(base + 10 * kMiB);
  try {
    mib(20);
  } catch (const c10::OutOfMemoryError&) {
    train(5);
  }
  REQUIRE(steps().size() == 1);
  CHECK(steps()[0].refused == 0);
  CHECK(steps()[0].recovered == 20 * kMiB);
}

TEST_CASE_METHOD(FakeSession,
                 "a pass that allocates nothing ends a step, and a penalty's does not") {
  const at::Tensor slope = torch::autograd::grad({weight.exp().sum()}, {weight}, {}, true, true)[0];
  CHECK(steps().empty());
  slope.sum().backward();
  CHECK(steps().size() == 1);
  torch::autograd::grad({weight.alias()}, {weight}, {weight});
  CHECK(steps().size() == 2);
}

TEST_CASE_METHOD(FakeSession, "a backward thread collects when a request fails, managed or not") {
  for (const bool managed : {true, false}) {
    manager().set_managing(managed);
    const at::Tensor large = at::ones({kMiB}).requires_grad_();
    const at::Tensor loss = large.exp().sum();
    young.push_back(mib(10));
    cpu().set_limit(stats().allocated + kMiB);
    collections.clear();
    // As R torch runs it: on a worker, while the main thread waits.
    std::async(std::launch::async, [&] { loss.backward(); }).get();
    CHECK(collections == "m");
    CHECK(large.grad().defined());
    cpu().set_limit(kNoLimit);
  }
}
