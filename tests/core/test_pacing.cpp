// The arithmetic of collections within a step, and of spilling ahead.
#include <catch2/catch.hpp>

#include "core/memory/pacing.h"
#include "core/memory/spilling.h"

using namespace torchmem::memory;

namespace {

constexpr Bytes kLeast = 32 * kMiB;

struct Outcome {
  Bytes peak = 0;
  int collections = 0;
};

// The last of some steps that keep every other one of 200 tensors of 4 MiB. A collection takes 10
// ms.
Outcome steady_step(double step_seconds) {
  Pacer pacer;
  Outcome outcome;
  for (int step = 0; step < 4; ++step) {
    outcome = {};
    Bytes live = 0, level = 0;
    for (int i = 0; i < 200; ++i) {
      const bool is_overdue = step == 0 && level - live >= 64 * kMiB;
      if (is_overdue || pacer.due(level + 4 * kMiB, false)) {
        pacer.spent(Collection::kMinor, 0.01);
        pacer.collected(Collection::kMinor, level, live);
        level = live;
        ++outcome.collections;
      }
      live += i % 2 * 4 * kMiB;
      outcome.peak = std::max(outcome.peak, level += 4 * kMiB);
    }
    pacer.end_step(outcome.peak, {kLeast, 0.1}, (step + 1) * step_seconds);
  }
  return outcome;
}

}  // namespace

TEST_CASE("a slow step is held near its live peak by a few collections") {
  const Outcome outcome = steady_step(10);
  CHECK(outcome.peak <= 450 * kMiB);
  CHECK(outcome.collections <= 4);
}

TEST_CASE("a faster step collects less, and a fast one not at all") {
  CHECK(steady_step(0.46).collections == 1);
  CHECK(steady_step(0.46).peak <= 550 * kMiB);
  CHECK(steady_step(0.1).collections == 0);
}

TEST_CASE("a step with little garbage is left alone") {
  CHECK(plan_pace({1000 * kMiB, 0.95, 100, 0.01}, {kLeast, 0.1}).collections == 0);
  CHECK(plan_pace({1000 * kMiB, 0.5, 100, 0.01}, {kLeast, 0}).collections == 0);
}

TEST_CASE("backward frees what forward promoted, once") {
  Pacer pacer;
  pacer.spent(Collection::kMinor, 0.01);
  pacer.collected(Collection::kMinor, 800 * kMiB, 400 * kMiB);
  pacer.end_step(400 * kMiB, {kLeast, 0.1}, 10);
  CHECK_FALSE(pacer.due(500 * kMiB, true));
  pacer.collected(Collection::kMinor, 400 * kMiB, 200 * kMiB);
  CHECK(pacer.due(500 * kMiB, true) == Collection::kMiddle);
  pacer.collected(Collection::kMiddle, 500 * kMiB, 450 * kMiB);
  CHECK_FALSE(pacer.due(500 * kMiB, true));
}

TEST_CASE("what a full collection in forward has aged takes a full one in backward, once") {
  Pacer pacer;
  pacer.collected(Collection::kFull, 400 * kMiB, 300 * kMiB);
  pacer.collected(Collection::kMinor, 600 * kMiB, 500 * kMiB);
  CHECK(pacer.due(500 * kMiB, true) == Collection::kFull);
  pacer.collected(Collection::kFull, 500 * kMiB, 350 * kMiB);
  CHECK_FALSE(pacer.due(500 * kMiB, true));
}

TEST_CASE("spilling ahead starts with a refusal, stays below it, and ends when nothing moves") {
  SpillPolicy policy;
  CHECK_FALSE(policy.is_ahead());
  policy.start(1000 * kMiB);
  CHECK_FALSE(policy.is_over(900 * kMiB, kMiB));
  policy.refused(900 * kMiB);
  CHECK(policy.is_over(900 * kMiB, kMiB));
  CHECK_FALSE(policy.is_over(850 * kMiB, kMiB));
  CHECK_FALSE(policy.is_over(2000 * kMiB, 1500 * kMiB));
  CHECK(policy.excess(900 * kMiB, true) < policy.excess(900 * kMiB, false));
  for (int step = 0; step < 10; ++step) {
    policy.moved();
    policy.end_step(1000 * kMiB);
  }
  CHECK(policy.is_ahead());
  for (int step = 0; step < 2; ++step) policy.end_step(1000 * kMiB);
  CHECK_FALSE(policy.is_ahead());
}
