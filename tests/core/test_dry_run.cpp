#include <catch2/catch.hpp>

#include "core/convlstm/dry_run.h"
#include "core/error.h"
#include "core/memory/types.h"

using namespace torchmem::convlstm;
using torchmem::memory::kMiB;

namespace {

const DryDevice kCard{false, {}, true};

DryStack tutorial(Memory memory) {
  return {{{{{256, 65, 3, 3}}}, {{{4, 65, 3, 3}}}}, {}, {}, Returns::kAll, {memory}};
}

}  // namespace

TEST_CASE("a dry run counts the outputs and the tape exactly") {
  const Index states = 100 * 65 * 576 * 4;
  const StepMemory stored = dry_run(tutorial(Memory::kStore), {100, 5, 1, 24, 24}, kCard);
  CHECK(stored.outputs == (5 + 2) * states);
  CHECK(stored.activations == (5 + 25) * states);
  CHECK(dry_run(tutorial(Memory::kRecompute), {100, 5, 1, 24, 24}, kCard).activations ==
        5 * states);
}

TEST_CASE("with less room, \"auto\" stops storing, and then workspaces shrink") {
  const auto peak = [](Index room) {
    DryDevice card = kCard;
    card.room = room;
    return dry_run(tutorial(Memory::kAuto), {100, 5, 1, 24, 24}, card).peak;
  };
  CHECK(peak(3000 * kMiB) > 500 * kMiB);
  CHECK(peak(1000 * kMiB) < 260 * kMiB);
  CHECK(peak(1000 * kMiB) > 200 * kMiB);
  CHECK(peak(200 * kMiB) <= 200 * kMiB);
}

TEST_CASE("a dry run takes sizes that no machine has, and refuses those that it cannot count") {
  const DryStack stack = tutorial(Memory::kStore);
  for (const DryDevice& device : {DryDevice{}, kCard}) {
    CHECK(dry_run(stack, {1 << 24, 50, 1, 24, 24}, device).peak > Index{1} << 48);
    CHECK(dry_run(stack, {1, 1, 1, 500'000, 500'000}, device).peak > Index{1} << 48);
    CHECK_THROWS_AS(dry_run(stack, {1 << 30, 1 << 30, 1, 24, 24}, device), torchmem::InputError);
    CHECK_THROWS_AS(dry_run(stack, {8, 5, 24, 24}, device), torchmem::InputError);
  }
}

TEST_CASE("frozen first layers keep no tape, and spilling leaves one layer's") {
  const Sizes x{100, 5, 1, 24, 24};
  const Index state = 100 * 576 * 4;
  DryStack stack = tutorial(Memory::kStore);
  DryDevice spilling = kCard;
  spilling.spills = true;
  CHECK(dry_run(stack, x, spilling).activations == 0);
  CHECK(dry_run(stack, x, spilling).live > 30 * 64 * state);
  stack.layers[0].trains = false;
  CHECK(dry_run(stack, x, kCard).activations == (5 * 64 + 30) * state);
}

TEST_CASE("inference that leaves the outputs out does not grow with the sequence") {
  DryStack stack = tutorial(Memory::kStore);
  for (DryLayer& layer : stack.layers) layer.trains = false;
  const auto peak = [&](Index steps) {
    return dry_run(stack, {100, steps, 1, 24, 24}, kCard).peak;
  };
  CHECK(peak(400) > 3 * peak(100));
  stack.returns = Returns::kNone;
  CHECK(peak(400) == peak(100));
}
