// When a collection is worth its time, for one device. Arithmetic only: no clock, no allocator.
//
// R's collector is generational. A minor collection is cheap, and frees the tensors that died
// young; but it promotes the live ones, which only a full collection frees after that. So the best
// moment is the end of a step, when few tensors are live.
#pragma once

#include "core/memory/types.h"

namespace torchmem::memory {

// Less garbage than this does not repay a collection. A GPU makes it faster, and waits meanwhile.
constexpr Bytes least_garbage(bool in_main_memory) { return (in_main_memory ? 32 : 128) * kMiB; }

// Holds one kind of collection to a share of the time.
class TimeBudget {
 public:
  explicit TimeBudget(double share) : share_(share) {}
  bool allows(double now) const { return now >= next_; }
  void spend(double started, double finished) { next_ = started + (finished - started) / share_; }

 private:
  double share_;
  double next_ = 0;
};

class Policy {
 public:
  // Without `sees_garbage`, a reading may stay level while garbage builds up in memory that the
  // system's allocator had kept, so minor collections also run by the clock.
  Policy(Bytes least, Bytes allocated, bool sees_garbage = true);

  // Closes a step, or the `rest` of one, and says whether to run a minor collection.
  bool end_step(Bytes allocated, Bytes peak, bool rest, double now);

  // Whether to run one before a step ends, as a loop without backward never ends a step.
  bool is_overdue(Bytes allocated);

  // Whether what survived a minor collection calls for a full one.
  bool wants_full(Bytes allocated, double now) const;

  void collected(Collection kind, Bytes before, Bytes after, double started, double finished);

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
    bool interrupted = false;  // by a collection before it ended
    bool ended = false;
  };

  bool holds_promoted(Bytes allocated) const;

  Bytes least_;
  bool sees_garbage_;
  Levels levels_;
  Step step_;
  std::int64_t steps_ = 0;
  Bytes step_growth_ = 0;  // what a recent step allocates if nothing is collected
  TimeBudget minor_time_, full_time_;
};

}  // namespace torchmem::memory
