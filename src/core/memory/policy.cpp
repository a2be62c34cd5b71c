#include "core/memory/policy.h"

#include <algorithm>
#include <utility>

namespace torchmem::memory {
namespace {

// The room for garbage is this much, and this part of what is live.
constexpr Bytes kLeastRoom = 64 * kMiB;
constexpr Bytes kRoomPart = 16;
// A sampled process gets more, as each collection trims its heap and so costs fresh pages too.
constexpr Bytes kSampledRoomFactor = 2;
// The share of the time for the minor collections that end steps.
constexpr double kRestBudget = 0.1;
// R torch by itself lets about this much pile up. The brake allows that, and what is live again.
constexpr Bytes kMostRoom = 4096 * kMiB;

Collection older_than(Collection kind) {
  return kind == Collection::kMinor ? Collection::kMiddle : Collection::kFull;
}

}  // namespace

Bytes goal_for(Bytes live) { return live + kLeastRoom + live / kRoomPart; }

Policy::Policy(const PoolTraits& traits, double budget, double now)
    : sampling_interval_(traits.sampling_interval),
      peak_{Brake(now)},
      rest_{Brake(now)},
      forgot_at_(now) {
  set_budget(budget);
}

void Policy::set_budget(double share) {
  peak_.brake.set_share(share);
  rest_.brake.set_share(share > kDefaultBudget ? share : kRestBudget);
}

Bytes Policy::room(double factor) const {
  const Bytes live = peak_.live;
  const Bytes least = (goal_for(live) - live) * (sampling_interval_ > 0 ? kSampledRoomFactor : 1);
  const auto most = static_cast<double>(std::min(kMostRoom + live, (capacity_ - live) / 2));
  return std::max(least, static_cast<Bytes>(std::min(factor * static_cast<double>(least), most)));
}

Bytes Policy::growth_since_collection(Bytes allocated) const {
  // The size of a process stays level while garbage fills what its allocator had kept.
  return std::max(allocated - left_, sampled_);
}

void Policy::note_request(Bytes allocated, bool in_backward) {
  left_ = std::min(left_, allocated);
  sampled_ += sampling_interval_;
  if (in_backward && allocated > room() / 2 && !std::exchange(has_seen_backward_, true)) {
    peak_.must_measure = true;
  }
}

std::optional<Collection> Policy::due_for_request(Bytes allocated, Bytes request) const {
  if (peak_.must_measure) return Collection::kFull;
  if (request <= peak_.live + room() - allocated) return std::nullopt;
  return peak_.next;
}

bool Policy::postpones(Bytes allocated, Bytes request) const {
  const Bytes to_goal = peak_.live + room(1) - allocated;
  return is_braking() && to_goal >= 0 && request > to_goal;
}

void Policy::collected_for_request(const Outcome& outcome, Bytes request) {
  learn(peak_, outcome, outcome.after + std::min(request, kNoLimit / 4));
  // It has promoted activations, which a minor collection cannot free when the step ends.
  rest_.next = std::max(rest_.next, Collection::kMiddle);
}

bool Policy::has_garbage(Bytes allocated) const {
  return growth_since_collection(allocated) > room(rest_.brake.factor()) / 2;
}

std::optional<Collection> Policy::due_at_rest(Bytes allocated, double now) {
  left_ = std::min(left_, allocated);
  peak_.next = Collection::kMinor;
  forget(now);
  if (allocated <= rest_.live + room() / 2) rest_.next = Collection::kMinor;
  if (rest_.next == Collection::kMinor && !has_garbage(allocated)) return std::nullopt;
  return rest_.next;
}

bool Policy::collected_at_rest(const Outcome& outcome) {
  collected(outcome);
  learn(rest_, outcome, outcome.after);
  return rest_.must_measure;
}

void Policy::collected(const Outcome& outcome) {
  left_ = outcome.after;
  sampled_ = 0;
}

// `needed` is what the collection left, with the request that is waiting for it.
void Policy::learn(Level& level, const Outcome& outcome, Bytes needed) {
  const bool is_full = outcome.kind == Collection::kFull;
  const Bytes excess = needed - room() / 2;
  const bool left_too_much = excess > level.live;
  level.next = left_too_much && !is_full ? older_than(outcome.kind) : Collection::kMinor;
  level.must_measure = left_too_much && !is_full && excess > level.measured_for;
  if (level.must_measure) level.measured_for = needed;
  if (outcome.kind != Collection::kMinor) level.recent = std::max(level.recent, needed);
  if (is_full) {
    level.live = std::max(level.live, needed);
    peak_.live = std::max(peak_.live, needed);
  }
  if (is_full && left_too_much) {
    // Finding that much more is live takes time only once, and widens the room by itself.
    peak_.brake.forgive();
  } else {
    Brake& brake = outcome.kind == Collection::kMinor ? level.brake : peak_.brake;
    brake.spend(outcome.seconds, outcome.now);
  }
  forget(outcome.now);
}

// A loop that has come to need less memory, or less time for collections, gets a lower goal.
void Policy::forget(double now) {
  if (now - forgot_at_ < kRememberedSeconds) return;
  forgot_at_ = now;
  for (Level* level : {&peak_, &rest_}) {
    level->lower_to(level->recent);
    level->brake.spend(0, now);
  }
}

void Policy::Level::lower_to(Bytes most) {
  live = std::min(live, most);
  measured_for = std::min(measured_for, most);
  recent = 0;
}

}  // namespace torchmem::memory
