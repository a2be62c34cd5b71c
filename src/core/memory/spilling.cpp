#include "core/memory/spilling.h"

#include <algorithm>

namespace torchmem::memory {
namespace {

// The margin starts as this part of the room. Refusals widen it, but not past the second.
constexpr Bytes kLeastMarginPart = 64;
constexpr Bytes kMostMarginPart = 4;

// Moving this much takes several times as long as the collection before it.
constexpr Bytes kMostSlack = 256 * kMiB;
constexpr Bytes kBackwardPart = 16;
// Each collection promotes the running module's variables, and so pins what they come to hold. So
// frequent ones do harm, and this part of the slack has to be used up between two.
constexpr Bytes kGrowthPart = 4;

// After this many steps that moved nothing, memory counts as ample again.
constexpr int kMostIdleSteps = 2;

}  // namespace

Bytes SpillPolicy::slack() const { return std::min(ceiling() / 2, kMostSlack); }

Bytes SpillPolicy::excess(Bytes level, bool in_backward) const {
  return level - ceiling() + slack() / (in_backward ? kBackwardPart : 1);
}

bool SpillPolicy::repays_collection(Bytes growth) const { return growth > slack() / kGrowthPart; }

void SpillPolicy::start(Bytes room) {
  room_ = room;
  margin_ = std::max(margin_, room / kLeastMarginPart);
}

void SpillPolicy::refused(Bytes level) {
  if (level > ceiling()) return;
  margin_ = std::min(room_ - level + room_ / kLeastMarginPart, room_ / kMostMarginPart);
}

void SpillPolicy::end_step(Bytes room) {
  room_ = room;
  if (++idle_steps_ > kMostIdleSteps) *this = {};
}

}  // namespace torchmem::memory
