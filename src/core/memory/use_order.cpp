#include "core/memory/use_order.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace torchmem::memory {
namespace {

// So many events in a row have to be the same to start a match.
constexpr UseOrder::Time kContextEvents = 6;
// A match may pass over events that do not recur, such as those that made an optimizer's state. It
// earns that with each event that does fit, up to this many.
constexpr UseOrder::Time kMostSkippedEvents = 16;
// A loop that repeats only after more than this is not learned. It takes about 6 MiB.
constexpr std::size_t kRememberedEvents = std::size_t{1} << 18;

std::uint64_t mix_hash(std::uint64_t hash, std::uint64_t value) {
  return (hash ^ (hash >> 29)) * 0x9e3779b97f4a7c15 + value;
}

}  // namespace

void UseOrder::record(std::uint64_t operation, const std::vector<Uses*>& operands) {
  if (events_.size() == kRememberedEvents) forget_oldest();
  const std::int64_t first_slot = first_slot_ + static_cast<std::int64_t>(gaps_.size());
  events_.push_back({mix_hash(operation, operands.size()), first_slot});
  gaps_.resize(gaps_.size() + operands.size());
  follow_match();

  const Time time = now();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Uses* const uses = operands[i];
    if (uses == nullptr) continue;
    const auto place = static_cast<std::int64_t>(i);
    const Time own_gap = uses->slot >= first_slot_ ? time - uses->last : 0;
    if (own_gap > 0) gaps_[uses->slot - first_slot_] = static_cast<std::int32_t>(own_gap);
    *uses = {time, kNever, time, first_slot + place};
    if (match_ == kNever) continue;
    if (const Time gap = gaps_[event(match_).first_slot + place - first_slot_]; gap > 0) {
      uses->next = time + gap;
    } else if (own_gap > time - match_) {
      // The match is too recent to know of so long a gap, as in a run of identical layers.
      uses->next = time + own_gap;
    } else {
      uses->not_before = time + (time - match_);
    }
  }
}

void UseOrder::follow_match() {
  const Time time = now();
  std::uint64_t context = 0;
  for (Time each = std::max(time - kContextEvents + 1, first_event_); each <= time; ++each) {
    context = mix_hash(context, event(each).signature);
  }
  if (seen_.size() == kRememberedEvents) seen_.clear();
  Seen& seen = seen_.try_emplace(context, Seen{time, kNever}).first->second;
  const Time latest = std::exchange(seen.latest, time);
  const auto fits = [&](Time earlier) {
    return earlier >= first_event_ && event(earlier).signature == event(time).signature;
  };
  for (Time skipped = 0; match_ != kNever && skipped <= may_skip_; ++skipped) {
    if (match_ + 1 + skipped == time) break;
    if (!fits(match_ + 1 + skipped)) continue;
    match_ += 1 + skipped;
    may_skip_ = std::min(may_skip_ + 1 - skipped, kMostSkippedEvents);
    return;
  }
  // After something new, such as the first update, a loop most likely starts over.
  const Time earlier =
      match_ == kNever && seen.first < time && fits(seen.first) ? seen.first : latest;
  match_ = fits(earlier) ? earlier : kNever;
  may_skip_ = 0;
}

void UseOrder::forget_oldest() {
  events_.pop_front();
  ++first_event_;
  gaps_.erase(gaps_.begin(), gaps_.begin() + (events_.front().first_slot - first_slot_));
  first_slot_ = events_.front().first_slot;
}

UseOrder::Time UseOrder::distance(const Uses& uses) const {
  if (uses.last == kNever) return std::numeric_limits<Time>::max();
  if (is_expected(uses)) return uses.next - now();
  return (uses.not_before - uses.last) + (now() - uses.last);
}

}  // namespace torchmem::memory
