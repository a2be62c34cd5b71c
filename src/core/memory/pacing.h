// When to collect within a step. Arithmetic only.
//
// Only the garbage that stands at the step's peak costs memory. So the pacer learns what part of a
// step's growth stays live, sets a ceiling a little above that, and asks for a collection only when
// the ceiling is reached. A few late collections then do the work of many regular ones.
#pragma once

#include <optional>

#include "core/memory/types.h"

namespace torchmem::memory {

struct StepProfile {
  Bytes growth = 0;      // what a step adds if nothing is collected
  double live_part = 1;  // of that growth: what minor collections leave
  double seconds = 0;    // without its collections
  double minor_seconds = 0;
  double garbage_part = 0;  // what any collection frees, and so also what minor ones promote
};

struct Pace {
  int collections = 0;
  Bytes ceiling = kNoLimit;  // over the level at the start of the step
};

struct PaceTerms {
  Bytes least;    // the garbage that repays a collection at the end of a step
  double budget;  // the share of a step's time that its collections may take
};

inline constexpr double kDefaultBudget = 0.1;
// A step is first collected, and so measured, when it has grown by this many times the least
// garbage.
// One with less garbage than that is not paced.
inline constexpr Bytes kOverdueTimesLeast = 4;

Pace plan_pace(const StepProfile& step, const PaceTerms& terms);

// Levels are over the one at the start of the step.
class Pacer {
 public:
  // Which collection to run before a request that would bring the step to this level, if any.
  std::optional<Collection> due(Bytes level, bool in_backward);
  // Of every collection. A minor one's time stands for the next one's.
  void spent(Collection kind, double seconds);
  // Of those that ran because the step had grown. Others, such as a checkpoint's, will recur by
  // themselves, so what they free does not count as growth.
  void collected(Collection kind, Bytes before, Bytes after);
  // Plans the next step.
  void end_step(Bytes peak, const PaceTerms& terms, double now);

 private:
  struct Progress {
    Bytes freed = 0;    // by minor collections
    Bytes garbage = 0;  // freed by any
    Bytes grown = 0;    // at the last collection, with what had been freed
    bool in_backward = false;
    // What it takes to free the tensors that were live at the forward pass's collections.
    std::optional<Collection> owed;
  };

  StepProfile profile_;
  Pace pace_;
  Progress step_;
  double step_start_ = 0;  // moved on by the time of collections
};

}  // namespace torchmem::memory
