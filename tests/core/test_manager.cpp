// The parts of the memory layer that need no allocator, on a pool that is only numbers.
#include <catch2/catch.hpp>

#include <numeric>
#include <utility>

#include "core/memory/manager.h"
#include "core/memory/system.h"

using namespace torchmem::memory;

namespace {

// A generational host. What is live at a minor collection is promoted, and then needs another kind.
struct FakeSession : Pool {
  explicit FakeSession(PoolTraits pool_traits = {"cpu", true, true})
      : Pool(std::move(pool_traits)) {
    manager.add(*this);
    manager.connect({[this](Collection kind) {
                       if (fails) throw std::runtime_error("in a collection");
                       collections += "mMF"[static_cast<int>(kind)];
                       promoted += std::exchange(live, 0);
                       young = 0;
                       if (kind != Collection::kMinor) old = 0;
                       if (kind == Collection::kFull) chain -= std::min(chain, kLink);
                     },
                     {}});
    manager.set_managing(true);
  }

  Bytes held() const { return weights + live + promoted + young + old + chain; }
  Usage usage() override { return {held(), held()}; }
  Capacity capacity() override { return {total - held(), total}; }
  Bytes take_peak() override { return std::max(std::exchange(peak, held()), held()); }
  void release() override {}

  void request(Bytes& kind, Bytes mib) {
    manager.before_request(*this, mib * kMiB, Caller::kOther);
    kind += mib * kMiB;
    peak = std::max(peak, held());
    highest = std::max(highest, held());
  }

  void drop_activations() {
    young += std::exchange(live, 0);
    old += std::exchange(promoted, 0);
  }

  void backward() {
    manager.tracker().begin_pass();
    drop_activations();
    manager.tracker().end_pass(true);
  }

  std::size_t count(char kind) const {
    return std::count(collections.begin(), collections.end(), kind);
  }

  Bytes total = 65536 * kMiB;
  Bytes weights = 0, live = 0, promoted = 0, young = 0, old = 0, peak = 0, highest = 0;
  // Garbage of which each full collection frees one link.
  static constexpr Bytes kLink = 20 * kMiB;
  Bytes chain = 0;
  bool fails = false;
  std::string collections;                  // m for minor, M for middle, F for full
  Manager manager{{}, [] { return 0.0; }};  // collections take no time
};

}  // namespace

TEST_CASE("a device that is only sampled is followed through main memory's requests") {
  struct Gpu : SampledPool {
    Gpu() : SampledPool("mps") {}
    Capacity capacity() override { return {}; }
    void release() override {}
    void collected() override { garbage = 0; }
    Usage read() override { return {garbage, garbage}; }
    Bytes garbage = 0;
  } gpu;
  FakeSession host;
  host.manager.add(gpu);
  for (const bool trains : {false, true}) {
    for (int step = 0; step < 50; ++step) {
      host.request(host.young, 0);
      gpu.garbage += 200 * kMiB;
      if (trains) host.backward();
    }
    CHECK(host.manager.reset_peak(gpu) == 200 * kMiB);
  }
  CHECK(host.manager.steps(gpu).back().peak == 200 * kMiB);
}

TEST_CASE("when the system is short it collects, whatever has or has not built up") {
  FakeSession host;
  host.total = 4096 * kMiB;
  host.old = 2300 * kMiB;
  const Manager::Aside outside_the_loop(host.manager);
  host.request(host.weights, 2300);
  CHECK(host.collections == "F");
  CHECK(host.held() == 2300 * kMiB);
}

TEST_CASE("a failure inside a collection does not end all collecting") {
  FakeSession host;
  host.fails = true;
  CHECK_THROWS(host.manager.collect(Collection::kMinor));
  host.fails = false;
  CHECK(host.manager.collect(Collection::kMinor));
  CHECK(host.collections == "m");
}

TEST_CASE("pieces are collected one by one, and logged as one step that recovered") {
  FakeSession host;
  host.manager.begin_pieces();
  CHECK_FALSE(host.manager.relieve(host, 500 * kMiB, 3, Caller::kOther));
  for (int piece = 0; piece < 4; ++piece) {
    host.request(host.live, 40);
    host.backward();
  }
  host.manager.end_pieces(true);
  const std::vector<StepRecord> steps = host.manager.steps(host);
  REQUIRE(steps.size() == 1);
  CHECK(steps[0].peak == 40 * kMiB);
  CHECK(steps[0].refused == 0);
  CHECK(steps[0].recovered == 500 * kMiB);
}

TEST_CASE("each step says whether it was managed") {
  FakeSession host;
  host.manager.mark_step();
  host.manager.set_managing(false);
  host.manager.collect(Collection::kFull);
  host.manager.mark_step();
  CHECK(host.manager.steps(host)[0].managed);
  CHECK_FALSE(host.manager.steps(host)[1].managed);
}

TEST_CASE("the system says how much memory there is, and how much this process takes") {
  CHECK(resident_bytes() > 0);
  CHECK(system_memory().total > resident_bytes());
  CHECK(system_memory().free > 0);
}

TEST_CASE("the step log stays bounded, and keeps a spike and the number of steps") {
  StepLog log(64);
  for (std::int64_t step = 1; step <= 10000; ++step)
    log.append({step, 1, step == 170 ? 999 : step % 7});
  const auto& records = log.records();
  CHECK(records.size() <= 64);
  CHECK(records[0].step == 170);
  CHECK(records[0].peak == 999);
  CHECK(records.back().step == 10000);
  CHECK(std::accumulate(records.begin(), records.end(), std::int64_t{0},
                        [](std::int64_t sum, const StepRecord& r) { return sum + r.steps; }) ==
        10000);
}

TEST_CASE("a request that was refused does not count as live") {
  FakeSession host;
  host.manager.before_request(host, kNoLimit, Caller::kOther);
  CHECK_FALSE(host.manager.relieve(host, kNoLimit, 3, Caller::kOther));
  for (int i = 0; i < 100; ++i) host.request(host.young, 10);
  CHECK(host.highest <= goal_for(0));
}

TEST_CASE("a request is refused only after a collection has freed nothing") {
  FakeSession host;
  host.chain = 6 * FakeSession::kLink;
  int attempt = 0;
  while (host.manager.relieve(host, kMiB, attempt, Caller::kOther)) ++attempt;
  CHECK(host.chain == 0);
  CHECK(host.collections == "mFFFFFFF");
}

TEST_CASE("a step's end is called exact only when no chain of garbage is left") {
  FakeSession host;
  for (int step = 0; step < 12; ++step) {
    host.request(host.chain, 100);
    host.backward();
    host.manager.close_finished_step();
  }
  int exact = 0;
  for (const StepRecord& step : host.manager.steps(host)) {
    if (!step.exact) continue;
    ++exact;
    CHECK(step.left == 0);
  }
  CHECK(exact > 0);
}
