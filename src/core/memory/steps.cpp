#include "core/memory/steps.h"

#include <utility>

namespace torchmem::memory {

void StepTracker::end_pass(bool ends_step) {
  if (ends_step && passes_ == 1) {
    finished_ = true;
    ++completed_passes_;
  }
  --passes_;
}

Boundary StepTracker::take_finished(const Activity& now) {
  if (!has_finished()) return Boundary::kNone;
  if (holds_ > 0) {
    has_pieces_ = true;
    return Boundary::kPiece;
  }
  stage_ = Stage::kAfterBackward;
  nodes_at_step_end_ = now.nodes;
  markable_ = true;
  return Boundary::kStep;
}

Boundary StepTracker::follow(const Activity& now) {
  if (stage_ == Stage::kForward) return Boundary::kNone;
  // An update runs with gradients off. So does a custom autograd node, but that has been counted.
  const bool made_nodes = now.nodes != nodes_at_step_end_;
  if (!now.gradients && !made_nodes) {
    stage_ = Stage::kUpdate;
    return Boundary::kNone;
  }
  if (stage_ == Stage::kAfterBackward && !made_nodes) return Boundary::kNone;
  return std::exchange(stage_, Stage::kForward) == Stage::kUpdate ? Boundary::kUpdate
                                                                  : Boundary::kNone;
}

Boundary StepTracker::mark() {
  const bool finished = has_finished();
  stage_ = Stage::kForward;
  return std::exchange(markable_, false) && !finished ? Boundary::kUpdate : Boundary::kStep;
}

Boundary StepTracker::settle() {
  markable_ = false;
  return std::exchange(stage_, Stage::kForward) == Stage::kUpdate ? Boundary::kUpdate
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
