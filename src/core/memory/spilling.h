// When saved tensors move out of a device, and how many. src/libtorch/memory/spill moves them.
#pragma once

#include "core/memory/pool.h"
#include "core/memory/step_log.h"
#include "core/memory/time_budget.h"

namespace torchmem::memory {

// Holds what autograd has saved. The manager calls it from any thread, and holds no lock meanwhile.
class Spiller {
 public:
  virtual ~Spiller() = default;
  // What only the graph still holds in this pool.
  virtual Bytes movable(const Pool& pool) = 0;
  // Moves out at least `wanted` if it can, oldest first, and returns how much it moved.
  virtual Bytes move_out(const Pool& pool, Bytes wanted) = 0;
  // What stopped the last move_out() short, if anything did.
  virtual SpillStop last_stop() = 0;
  virtual void forget_stop() = 0;
  // Returns unused space to the disk, unless it was written to since this time.
  virtual void release_idle(double seconds) = 0;
};

// Arithmetic only, for one device. A refusal is slow, as it drops the cache and collects in full.
// So once one has led to spilling, later requests make their room before they would be refused.
class SpillPolicy {
 public:
  bool is_ahead() const { return room_ != kNoLimit; }
  // Whether to make room before a request that would bring the device to this level.
  bool is_over(Bytes level, Bytes size) const { return level > ceiling() && size < room_; }
  // Whether to collect first, after this much growth since the last collection.
  bool repays_collection(Bytes growth) const;
  // What to move for that request. It is more than is needed, and most in the forward pass, so that
  // the collection that comes before each move is not needed again at once.
  Bytes excess(Bytes level, bool in_backward) const;
  // Whether so little room was left at this level that promoted garbage must be in the way.
  bool is_tight(Bytes level) const { return ceiling() - level < slack() / 3; }

  // `room` is the most that the device can hold.
  void start(Bytes room);
  // A request for this level was refused all the same.
  void refused(Bytes level);
  void moved() { idle_steps_ = 0; }
  void end_step(Bytes room);

  TimeBudget middle_time{0.1};

 private:
  Bytes ceiling() const { return room_ - margin_; }
  Bytes slack() const;

  Bytes room_ = kNoLimit;
  Bytes margin_ = 0;  // for what rounding and fragmentation take
  int idle_steps_ = 0;
};

}  // namespace torchmem::memory
