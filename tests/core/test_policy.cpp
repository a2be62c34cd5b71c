// The collection policy at its default settings, on the recorded loops.
#include <catch2/catch.hpp>

#include <set>

#include "replay.h"

using namespace torchmem::memory;

namespace {

const PoolTraits kExactMainMemory{"cpu", true, true};
const PoolTraits kSampledProcess{"cpu", false, true, 4 * kMiB};
const PoolTraits kFastCard{"cuda:0"};

Bytes peak_target(const Replay& replay) { return replay.live_peak() / 4 * 5 + 64 * kMiB; }

// The highest peak of the epochs that fill this much more time.
Bytes run_for(Replay& replay, double seconds) {
  const double end = replay.seconds() + seconds;
  Bytes peak = 0;
  while (replay.seconds() < end) peak = std::max(peak, replay.run_epoch());
  return peak;
}

// The time of that stretch, over its time without collections.
double slowdown_for(Replay& replay, double seconds) {
  const double started = replay.seconds();
  const double collected = replay.collection_seconds();
  run_for(replay, seconds);
  const double elapsed = replay.seconds() - started;
  return elapsed / (elapsed - replay.collection_seconds() + collected);
}

bool says_why(Replay& replay) {
  replay.manager().mark_step();
  const std::vector<StepRecord> steps = replay.steps();
  return std::any_of(steps.begin(), steps.end(),
                     [](const StepRecord& step) { return step.postponed > 0; });
}

}  // namespace

TEST_CASE("every loop is held near its live peak, unless that takes too much time") {
  // These make garbage so fast, for what they keep, that collections would pass their share.
  const std::set<std::string> braked{"custom_functions", "gradient_penalty", "inference",
                                     "k_means",          "slow_collections", "validation"};
  const std::string loop = GENERATE(from_range(LoopTrace::names()));
  CAPTURE(loop);
  Replay replay(LoopTrace(loop), kExactMainMemory);
  const Bytes peak = run_for(replay, 150);
  CHECK(says_why(replay) == (braked.count(loop) > 0));
  if (braked.count(loop) == 0) CHECK(peak <= peak_target(replay));
  CHECK(slowdown_for(replay, 150) < (loop == "slow_collections" ? 1.2 : 1.25));
}

TEST_CASE("given the time, every loop is held near its live peak") {
  const std::string loop = GENERATE(from_range(LoopTrace::names()));
  CAPTURE(loop);
  Replay exact(LoopTrace(loop), kExactMainMemory);
  exact.manager().set_budget(1);
  const Bytes peak = run_for(exact, 150);
  CHECK(peak <= peak_target(exact));

  Replay sampled(LoopTrace(loop), kSampledProcess);
  sampled.manager().set_budget(1);
  const Bytes sampled_peak = run_for(sampled, 150);
  // Its garbage is made in backward, where a sampled process is not read.
  if (loop != "custom_functions") CHECK(sampled_peak <= sampled.live_peak() / 5 * 8 + 128 * kMiB);
}

TEST_CASE("on a fast card every loop keeps to the time, and to a level peak") {
  const std::string loop = GENERATE(from_range(LoopTrace::names()));
  CAPTURE(loop);
  Replay replay(LoopTrace(loop).faster(30), kFastCard);
  const Bytes early = run_for(replay, 60);
  // There the brake meets the most garbage that it allows.
  if (loop != "slow_collections") CHECK(slowdown_for(replay, 60) < 1 / (1 - kDefaultBudget - 0.1));
  CHECK(run_for(replay, 30) <= std::max(2 * early, peak_target(replay)));
}

TEST_CASE("the brake leaves half of a small card's spare memory alone") {
  Replay replay(LoopTrace("inference").faster(30), kFastCard);
  replay.total = 512 * kMiB;
  const Bytes peak = run_for(replay, 30);
  CHECK(peak > peak_target(replay));
  CHECK(peak <= (replay.total + replay.live_peak()) / 2);
}

TEST_CASE("a machine that is busy now and then leaves the tutorial's peak where it was") {
  Replay replay(LoopTrace("tutorial").faster(2), kExactMainMemory);
  Bytes peak = 0;
  for (int epoch = 0; epoch < 100; ++epoch) {
    replay.slowness = 1 + epoch * 7 % 5;
    peak = std::max(peak, replay.run_epoch());
  }
  CHECK(peak <= goal_for(replay.live_peak()));
}

TEST_CASE("a small loop after a large one comes to get a goal of its own") {
  Replay replay(LoopTrace("gpt"), kExactMainMemory);
  replay.manager().set_budget(1);
  const Bytes large = run_for(replay, 30);
  replay.switch_to(LoopTrace(GENERATE("validation", "inference")));
  run_for(replay, 5 * kRememberedSeconds);
  CHECK(run_for(replay, 30) < large / 4);
}

TEST_CASE("the brake comes off when collections are quick again") {
  LoopTrace slow("resnet");
  for (double& ms : slow.collection_ms) ms *= 30;
  Replay replay(slow, kExactMainMemory);
  const Bytes braked = run_for(replay, 200);
  CHECK(braked > peak_target(replay));
  replay.switch_to(LoopTrace("resnet"));
  run_for(replay, 10 * kRememberedSeconds);
  CHECK(run_for(replay, 30) <= peak_target(replay));
}

TEST_CASE("a loop of tiny tensors is collected only at steps 2, 4, 8 and so on") {
  Replay replay(LoopTrace("tiny"), kExactMainMemory);
  for (int epoch = 0; epoch < 21; ++epoch) replay.run_epoch();
  CHECK(replay.collections == std::array{10, 0, 0});
}

TEST_CASE("a process whose size stays level is collected by what it has requested") {
  Policy policy(kSampledProcess, kDefaultBudget, 0);
  policy.collected({Collection::kMinor, 30 * kMiB, 30 * kMiB, 0, 0});
  CHECK_FALSE(policy.due_at_rest(30 * kMiB, 0));
  for (int reading = 0; reading < 20; ++reading) policy.note_request(30 * kMiB, false);
  CHECK(policy.due_at_rest(30 * kMiB, 0) == Collection::kMinor);
}
