// When tensors move out of a device, and how many. src/libtorch/memory/spill moves them.
#pragma once

#include "core/memory/pool.h"
#include "core/memory/step_log.h"
#include "core/memory/time_budget.h"

namespace torchmem::memory {

// Knows the tensors that can move. The manager calls it from any thread, and holds no lock
// meanwhile but in outside() and release_idle().
class Spiller {
 public:
  virtual ~Spiller() = default;
  // What no operation is using in this pool.
  virtual Bytes movable(const Pool& pool) = 0;
  // The part of that for which no further use is foreseen, and which may well be garbage.
  virtual Bytes unexpected(const Pool& pool) = 0;
  // What has left it, and has not come back.
  virtual Bytes outside(const Pool& pool) = 0;
  // Moves out at least `wanted` if it can, and first what is needed latest.
  virtual SpillTraffic move_out(const Pool& pool, Bytes wanted) = 0;
  // What stopped the last move_out() short, if anything did.
  virtual SpillStop last_stop() = 0;
  virtual void forget_stop() = 0;
  // Returns what has not been used since this time, to the disk and to main memory.
  virtual void release_idle(double seconds) = 0;
  void release() { release_idle(std::numeric_limits<double>::infinity()); }
};

// Arithmetic only, for one device. A refusal is slow, as it drops the cache and collects in full.
// So once one has led to spilling, later requests make their room before they would be refused.
class SpillPolicy {
 public:
  bool is_ahead() const { return room_ != kNoLimit; }
  // Whether to make room before a request that would bring the device to this level.
  bool is_over(Bytes level, Bytes size) const { return level > ceiling() && size < room_; }
  // Whether there may be new garbage. Backward makes none, so it gets one collection.
  bool may_have_garbage(bool in_backward);
  // Whether to collect first, where this much may be garbage.
  bool repays_collection(Bytes unexpected) const;
  // What to move for that request. It is more than is needed, and most outside backward, so that
  // the collection that comes before each move is not needed again at once.
  Bytes excess(Bytes level, bool in_backward) const;
  // The most that it moves beyond what is needed, and that may be fetched before it is.
  Bytes slack() const;

  // `room` is the most that the device can hold.
  void start(Bytes room);
  // A request that would bring the device to this level was refused all the same.
  void refused(Bytes level, Bytes size);
  void moved() { idle_steps_ = 0; }
  void end_step(Bytes room);

  TimeBudget middle_time{0.1};

 private:
  Bytes ceiling() const { return room_ - margin_; }

  Bytes room_ = kNoLimit;
  Bytes margin_ = 0;  // for what rounding and fragmentation take
  int idle_steps_ = 0;
  bool has_cleaned_backward_ = false;
};

}  // namespace torchmem::memory
