#include "core/memory/spilling.h"

#include <algorithm>
#include <utility>

namespace torchmem::memory {
namespace {

// The margin starts as this part of the room. Each refusal adds as much, up to the second.
constexpr Bytes kLeastMarginPart = 64;
constexpr Bytes kMostMarginPart = 4;

// The slack is this part of the room, up to a size that takes several times as long to move as the
// collection before it.
constexpr Bytes kSlackPart = 12;
constexpr Bytes kMostSlack = 256 * kMiB;
constexpr Bytes kBackwardPart = 16;
// Writing this much takes about as long as a minor collection.
constexpr Bytes kWorthCollecting = 8 * kMiB;

// After this many steps that moved nothing, memory counts as ample again.
constexpr int kMostIdleSteps = 2;

}  // namespace

Bytes SpillPolicy::slack() const { return std::min(ceiling() / kSlackPart, kMostSlack); }

Bytes SpillPolicy::excess(Bytes level, bool in_backward) const {
  return level - ceiling() + slack() / (in_backward ? kBackwardPart : 1);
}

bool SpillPolicy::may_have_garbage(bool in_backward) {
  return !in_backward || !std::exchange(has_cleaned_backward_, true);
}

bool SpillPolicy::repays_collection(Bytes unexpected) const {
  return unexpected > kWorthCollecting;
}

void SpillPolicy::start(Bytes room) {
  room_ = room;
  margin_ = std::max(margin_, room / kLeastMarginPart);
}

void SpillPolicy::refused(Bytes level, Bytes size) {
  // A large request may find no gap under any margin, and its refusal costs less than moving it.
  if (level > ceiling() || size > slack()) return;
  margin_ = std::min(margin_ + room_ / kLeastMarginPart, room_ / kMostMarginPart);
}

void SpillPolicy::end_step(Bytes room) {
  room_ = room;
  has_cleaned_backward_ = false;
  if (++idle_steps_ > kMostIdleSteps) *this = {};
}

}  // namespace torchmem::memory
