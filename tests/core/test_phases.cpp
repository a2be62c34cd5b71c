// The phases of a loop, from its requests and a host whose call stack is only a variable.
#include <catch2/catch.hpp>

#include "core/memory/manager.h"

using namespace torchmem::memory;

namespace {

struct PhasedHost : Pool {
  PhasedHost() : Pool({"cpu", true, true}) {
    manager.add(*this);
    manager.phases().connect([this](bool /*in_node*/) {
      ++questions;
      return code;
    });
  }

  Usage usage() override { return {level, level}; }
  Capacity capacity() override { return {}; }
  Bytes take_peak() override { return std::max(std::exchange(peak, level), level); }
  void release() override {}

  // A temporary of this size.
  Phase request(Bytes size, bool gradients, HostCode running = HostCode::kOther) {
    activity.gradients = gradients;
    code = running;
    manager.before_request(*this, size, Caller::kOther);
    peak = std::max(peak, level + size);
    return manager.phase();
  }

  void forward_and_backward() {
    ++activity.nodes;
    REQUIRE(request(100, true) == Phase::kForward);
    manager.tracker().begin_pass();
    REQUIRE(request(200, false) == Phase::kBackward);
    manager.tracker().end_pass(true);
  }

  void step(HostCode update) {
    forward_and_backward();
    REQUIRE(request(10, false, update) == Phase::kUpdate);
    REQUIRE(request(20, false, update) == Phase::kUpdate);
  }

  Bytes level = 1000, peak = 0;
  Activity activity;
  HostCode code = HostCode::kOther;
  int questions = 0;
  Manager manager{[this] { return activity; }};
};

}  // namespace

TEST_CASE("evaluation straight after an update has a peak of its own") {
  PhasedHost host;
  for (int i = 0; i < 100; ++i) host.step(HostCode::kOptimizer);
  CHECK(host.questions == 2);
  for (int i = 0; i < 100; ++i) {
    REQUIRE(host.request(500, false, HostCode::kInference) == Phase::kEvaluation);
    REQUIRE(host.request(50, true) == Phase::kEvaluation);
  }
  CHECK(host.questions == 3);

  const std::array<Bytes, 4> expected{1100, 1200, 1020, 1500};
  CHECK(host.manager.close_epoch(host) == 1500);
  CHECK(host.manager.take_phase_peaks(host).bytes == expected);
  const std::vector<StepRecord> steps = host.manager.steps(host);
  CHECK(steps.back().phase_peaks.bytes == expected);
  CHECK(steps.front().phase_peaks[Phase::kEvaluation] == kUnknown);

  CHECK(host.request(50, true) == Phase::kForward);
  CHECK(host.manager.take_phase_peaks(host)[Phase::kEvaluation] == kUnknown);
}

TEST_CASE("an update that is written by hand ends where the earlier ones did") {
  PhasedHost host;
  for (int i = 0; i < 3; ++i) host.step(HostCode::kOther);
  CHECK(host.request(10, false) == Phase::kEvaluation);
  host.step(HostCode::kOther);
  // An optimizer may go on for longer.
  CHECK(host.request(30, false, HostCode::kOptimizer) == Phase::kUpdate);
}

TEST_CASE("forward may switch gradients off") {
  PhasedHost host;
  host.step(HostCode::kOptimizer);
  SECTION("in a custom node") {
    ++host.activity.nodes;
    CHECK(host.request(10, false, HostCode::kModuleMethod) == Phase::kForward);
    CHECK(host.request(10, false, HostCode::kInference) == Phase::kForward);
  }
  SECTION("for a frozen part of the model") {
    CHECK(host.request(10, false, HostCode::kForward) == Phase::kForward);
  }
  SECTION("for a metric") {
    ++host.activity.nodes;
    host.request(10, true);
    host.questions = 0;
    for (int i = 0; i < 1000; ++i) REQUIRE(host.request(10, false) == Phase::kForward);
    CHECK(host.questions == 11);
  }
}

TEST_CASE("a manager that cannot see autograd gives no peaks by phase") {
  PhasedHost pool;
  Manager manager;
  manager.add(pool);
  manager.before_request(pool, 10, Caller::kOther);
  CHECK(manager.take_phase_peaks(pool).bytes == PhasePeaks{}.bytes);
}

TEST_CASE("merged steps keep each phase's peak, and add up what was postponed") {
  StepRecord first, second;
  first.phase_peaks.bytes = {5, 9, kUnknown, kUnknown};
  second.phase_peaks.bytes = {7, 8, 3, kUnknown};
  second.peak = first.postponed = second.postponed = 2;
  first.merge(second);
  CHECK(first.phase_peaks.bytes == std::array<Bytes, 4>{7, 9, 3, kUnknown});
  CHECK(first.postponed == 4);
}
