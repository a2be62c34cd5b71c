// When a collection is worth its time, for one device. Arithmetic only: no clock, no allocator.
//
// R's collector is generational. A minor collection is cheap, and frees the tensors that died
// young; but it promotes the live ones, which only a slower collection frees after that. So the
// best moment is the end of a step, when few tensors are live. pacing.h has the moments within a
// step.
#pragma once

#include "core/memory/pacing.h"

namespace torchmem::memory {

// Less garbage than this does not repay a collection. A GPU makes it faster, and waits meanwhile.
constexpr Bytes least_garbage(bool in_main_memory) { return (in_main_memory ? 32 : 128) * kMiB; }

// Holds one kind of collection to a share of the time.
class TimeBudget {
 public:
  explicit TimeBudget(double share) : share_(share) {}
  bool allows(double now) const { return allows(now, share_); }
  bool allows(double now, double share) const { return (now - started_) * share >= spent_; }
  void spend(double started, double finished) {
    started_ = started;
    spent_ = finished - started;
  }

 private:
  double share_;
  double started_ = 0;
  double spent_ = 0;
};

class Policy {
 public:
  // Without `sees_garbage`, a reading may stay level while garbage builds up in memory that the
  // system's allocator had kept, so minor collections also run by the clock.
  Policy(Bytes least, Bytes allocated, bool sees_garbage = true);

  // The share of the time for collections within a step, and between calls.
  void set_budget(double share) { budget_ = share; }

  // Closes a step, or the `rest` of one, and says whether to run a minor collection.
  bool end_step(Bytes allocated, Bytes peak, bool rest, double now);

  // Whether to run one before a step ends, as a loop without backward never ends a step.
  bool is_overdue(Bytes allocated);

  // Which one to run before a request that would bring a step to this level, if any.
  std::optional<Collection> due_within_step(Bytes level, bool in_backward) {
    return pacer_.due(level - step_.start, in_backward);
  }

  // Whether to run one between two calls of a model in inference, where little is live.
  bool is_due_between_calls(Bytes allocated, double now) const;

  // Whether this step has ended after a minor collection within it, which promoted its activations.
  bool has_promoted() const { return step_.ended && step_.promoted; }
  bool can_afford_middle(double now) const { return middle_time_.allows(now); }

  // Whether what survived a minor collection calls for a full one.
  bool wants_full(Bytes allocated, double now) const;

  // `for_growth` says that is_overdue() or due_within_step() asked for it.
  void collected(Collection kind, Bytes before, Bytes after, double started, double finished,
                 bool for_growth = false);

  // What the last full collection left, or less if memory has fallen since.
  Bytes known_live() const { return levels_.after_full; }
  Bytes growth_since_collection(Bytes allocated) const { return allocated - levels_.after_any; }

  // Starts the next step from here.
  void start_step(Bytes allocated) { step_ = {allocated}; }

 private:
  // What collections have left allocated, or less if memory has fallen since.
  struct Levels {
    Bytes after_any;
    Bytes after_full;
    Bytes fruitless = 0;  // when a full collection last found next to nothing
  };
  struct Step {
    Bytes start = 0;
    Bytes freed = 0;
    bool promoted = false;  // the last collection before it ended was a minor one
    bool aged = false;      // one of them was a full one
    bool ended = false;
  };

  bool holds_promoted(Bytes allocated) const;

  Bytes least_;
  bool sees_garbage_;
  double budget_ = kDefaultBudget;
  Levels levels_;
  Step step_;
  std::int64_t steps_ = 0;
  Bytes step_growth_ = 0;  // what a recent step allocates if nothing is collected
  TimeBudget minor_time_, middle_time_, full_time_;
  Pacer pacer_;
};

}  // namespace torchmem::memory
