#include "core/memory/steps.h"

#include <utility>

namespace torchmem::memory {

void StepTracker::end_pass(bool ends_step) {
  if (ends_step && passes_ == 1) finished_ = true;
  --passes_;
}

Boundary StepTracker::take_finished(const Activity& now) {
  if (!has_finished()) return Boundary::kNone;
  if (holds_ > 0) {
    has_pieces_ = true;
    return Boundary::kPiece;
  }
  phase_ = Phase::kAfterBackward;
  nodes_at_step_end_ = now.nodes;
  markable_ = true;
  return Boundary::kStep;
}

Boundary StepTracker::follow(const Activity& now) {
  if (phase_ == Phase::kForward) return Boundary::kNone;
  // An update runs with gradients off. So does a custom autograd node, but that has been counted.
  const bool made_nodes = now.nodes != nodes_at_step_end_;
  if (!now.gradients && !made_nodes) {
    phase_ = Phase::kUpdate;
    return Boundary::kNone;
  }
  if (phase_ == Phase::kAfterBackward && !made_nodes) return Boundary::kNone;
  return std::exchange(phase_, Phase::kForward) == Phase::kUpdate ? Boundary::kUpdate
                                                                  : Boundary::kNone;
}

Boundary StepTracker::mark() {
  const bool finished = has_finished();
  phase_ = Phase::kForward;
  return std::exchange(markable_, false) && !finished ? Boundary::kUpdate : Boundary::kStep;
}

Boundary StepTracker::settle() {
  markable_ = false;
  return std::exchange(phase_, Phase::kForward) == Phase::kUpdate ? Boundary::kUpdate
                                                                  : Boundary::kNone;
}

void StepTracker::release() {
  if (--holds_ == 0 && std::exchange(has_pieces_, false)) finished_ = true;
}

void StepTracker::restart() {
  finished_ = false;
  settle();
}

}  // namespace torchmem::memory
