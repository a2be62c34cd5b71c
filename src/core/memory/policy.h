// When to collect, for one device. Arithmetic only: no clock, no allocator.
//
// 1. Memory stays under a goal: the most that was measured to be live, and some room for garbage.
// 2. Where a step ends, little is live and so little is promoted. A collection runs there as soon
//    as new memory fills half of the room.
// 3. A collection is a minor one. If what it leaves fills half of the room, the next takes in an
//    older generation.
// 4. Only a full collection measures what is live. One runs whenever another has left half a room
//    more than any before, and as the first backward pass starts.
// 5. When collections take more than their share of the time, the room grows.
#pragma once

#include <optional>

#include "core/memory/brake.h"
#include "core/memory/pool.h"

namespace torchmem::memory {

inline constexpr double kDefaultBudget = 0.15;

// The level under which a loop with this live peak is held, unless the brake is on.
Bytes goal_for(Bytes live);

// What a collection did to one device.
struct Outcome {
  Collection kind;
  Bytes before, after;
  double seconds;  // that it took
  double now;

  Bytes freed() const { return std::max<Bytes>(before - after, 0); }
};

class Policy {
 public:
  Policy(const PoolTraits& traits, double budget, double now);

  // The share of the time for collections. The minor ones that end steps have a share of their own,
  // which only a budget above the default changes.
  void set_budget(double share);
  // The most that the device can hold. The brake takes no more than half of what is not live.
  void set_capacity(Bytes capacity) { capacity_ = capacity; }

  // Call this once before each request.
  void note_request(Bytes allocated, bool in_backward);
  // Which collection has to run before the request, if any. Ask again after it has.
  std::optional<Collection> due_for_request(Bytes allocated, Bytes request) const;
  // Whether the brake lets this request pass the goal.
  bool postpones(Bytes allocated, Bytes request) const;
  void collected_for_request(const Outcome& outcome, Bytes request);
  // The request has failed, and so was never live.
  void refused(Bytes allocated) { peak_.lower_to(allocated); }

  // The peak of a step's forward and backward passes.
  void note_peak(Bytes peak) { peak_.recent = std::max(peak_.recent, peak); }
  // Whether there is enough new memory for a collection at rest.
  bool has_garbage(Bytes allocated) const;
  // Which collection to run at a moment when little is live, such as the end of a step.
  std::optional<Collection> due_at_rest(Bytes allocated, double now);
  // Returns whether a full collection has to follow.
  bool collected_at_rest(const Outcome& outcome);

  // Notes a collection that ran for another reason, or for another device.
  void collected(const Outcome& outcome);

  bool is_braking() const { return brake_factor() > 1; }
  Bytes live_at_rest() const { return rest_.live; }
  Bytes growth_since_collection(Bytes allocated) const;

 private:
  // What is known of a loop's peak, or of the ends of its steps.
  struct Level {
    Brake brake;
    Bytes live = 0;
    Bytes measured_for = 0;  // what the collection had left that last led to a measurement
    Bytes recent = 0;        // the most that may have been live since the policy last forgot
    bool must_measure = false;
    Collection next = Collection::kMinor;

    void lower_to(Bytes most);
  };

  double brake_factor() const { return peak_.brake.factor() * rest_.brake.factor(); }
  Bytes room(double factor) const;
  Bytes room() const { return room(brake_factor()); }
  void learn(Level& level, const Outcome& outcome, Bytes needed);
  void forget(double now);

  Bytes sampling_interval_;
  Level peak_, rest_;
  Bytes capacity_ = kNoLimit;
  // By the last collection but those for requests, or less if it has fallen.
  Bytes left_ = kNoLimit;
  Bytes sampled_ = 0;  // the least that a sampled process has been asked for since then
  double forgot_at_;
  bool has_seen_backward_ = false;
};

}  // namespace torchmem::memory
