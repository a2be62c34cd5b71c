// When a collection is worth its time, for one device. Arithmetic only: no clock, no allocator.
//
// R's collector is generational. A minor collection is cheap, and frees the tensors that died
// young; but it promotes the live ones, which only a full collection frees after that. So the best
// moment is the end of a step, when few tensors are live.
#pragma once

#include <c10/core/DeviceType.h>

#include "core/memory/types.h"

namespace torchmem::memory {

enum class Collection : std::uint8_t { kMinor, kFull };

// Less garbage than this does not repay a collection. A GPU makes it faster, and waits meanwhile.
constexpr Bytes least_garbage(c10::DeviceType device) {
  return (device == c10::kCPU ? 32 : 128) * kMiB;
}

class Policy {
 public:
  Policy(Bytes least, Bytes allocated) : least_(least), floor_(allocated) { settle(allocated); }

  // Closes a step, or the `rest` of one, and says whether to run a minor collection.
  bool end_step(Bytes allocated, Bytes peak, bool rest);

  // Whether to run one before a step ends, as a loop without backward never ends a step.
  bool is_overdue(Bytes allocated);

  // Whether what survived a minor collection calls for a full one.
  bool wants_full(Bytes allocated, double now) const;

  // Whether there can be enough garbage for a full collection to relieve the system.
  bool may_hold_garbage(Bytes allocated) const { return allocated - floor_ >= least_; }

  void collected(Collection kind, Bytes before, Bytes after, double started, double finished);

  // Notes a collection at a moment that nobody chose, unless the step has ended.
  void interrupt() { interrupted_ = interrupted_ || !ended_; }

  // Starts the next step from here.
  void settle(Bytes allocated);

 private:
  bool holds_promoted(Bytes allocated) const;

  Bytes least_;
  Bytes floor_;              // allocated after the last full collection, or less since
  Bytes baseline_ = floor_;  // likewise, after the last collection of any kind
  Bytes fruitless_ = 0;      // allocated when a full collection last found next to nothing
  Bytes step_start_ = 0;     // allocated as the step began
  Bytes freed_within_step_ = 0;
  Bytes step_growth_ = 0;     // what a recent step allocates if nothing is collected
  double next_full_ = 0;      // when the time budget allows one
  bool interrupted_ = false;  // by a collection before the step ended
  bool ended_ = false;
};

}  // namespace torchmem::memory
