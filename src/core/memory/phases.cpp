#include "core/memory/phases.h"

#include <algorithm>
#include <utility>

namespace torchmem::memory {
namespace {

constexpr std::size_t kMostUpdateRequests = 65536;

std::uint64_t hash_after(std::uint64_t hash, Bytes size) {
  hash = (hash + static_cast<std::uint64_t>(size) + 1) * 0x9E3779B97F4A7C15ULL;
  return hash ^ (hash >> 32);
}

}  // namespace

void PhasePeaks::raise(Phase phase, Bytes level) {
  (*this)[phase] = std::max((*this)[phase], level);
}

void PhasePeaks::merge(const PhasePeaks& other) {
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = std::max(bytes[i], other.bytes[i]);
}

void PhaseTracker::note_request(const Activity& now, std::uint64_t passes, Bytes size) {
  if (std::exchange(passes_, passes) != passes) {
    phase_ = Phase::kBackward;
    has_graph_ = inside_forward_ = false;
    may_update_ = true;
    update_ = 0;
  }
  const bool made_node = std::exchange(nodes_, now.nodes) != now.nodes;
  Phase next = Phase::kForward;
  if (now.gradients) {
    inside_forward_ = false;
    unexplained_ = 0;
    // Evaluation often loads its batches with gradients on.
    if (phase_ == Phase::kEvaluation && !made_node) next = Phase::kEvaluation;
  } else {
    next = without_gradients(made_node, size);
  }
  if (next == Phase::kForward && made_node) {
    if (may_update_ && update_ != 0) updates_[update_] = true;
    has_graph_ = true;
    may_update_ = false;
  } else if (next == Phase::kEvaluation) {
    has_graph_ = may_update_ = false;
  }
  phase_ = next;
}

Phase PhaseTracker::without_gradients(bool made_node, Bytes size) {
  if (made_node) {
    inside_forward_ = has_graph_ || read_stack(true) != HostCode::kInference;
    return inside_forward_ ? Phase::kForward : Phase::kEvaluation;
  }
  if (inside_forward_) return Phase::kForward;
  if (phase_ == Phase::kEvaluation) return Phase::kEvaluation;

  const std::uint64_t longer = hash_after(update_, size);
  if (updates_.count(longer) == 0) {
    // A long run of them, as in a metric, is asked about less and less often.
    if (has_graph_ && (unexplained_ & (unexplained_ - 1)) != 0) {
      ++unexplained_;
      return Phase::kForward;
    }
    const HostCode code = read_stack(false);
    if (code == HostCode::kInference) return Phase::kEvaluation;
    inside_forward_ = code == HostCode::kForward;
    if (code != HostCode::kOptimizer) {
      // An update that is written by hand follows backward, and ends where earlier ones did.
      const auto so_far = updates_.find(update_);
      const bool has_ended = so_far != updates_.end() && so_far->second;
      if (inside_forward_ || has_graph_) {
        ++unexplained_;
        return Phase::kForward;
      }
      if (!may_update_ || has_ended) {
        return code == HostCode::kModuleMethod ? Phase::kForward : Phase::kEvaluation;
      }
    }
    if (updates_.size() >= kMostUpdateRequests) updates_.clear();
    updates_[longer] = false;
  }
  update_ = longer;
  return Phase::kUpdate;
}

void PhaseTracker::restart(std::uint64_t passes) {
  phase_ = Phase::kForward;
  passes_ = passes;
  has_graph_ = inside_forward_ = may_update_ = false;
  update_ = 0;
  updates_.clear();
}

void PhaseTracker::end_evaluation() {
  if (phase_ == Phase::kEvaluation) phase_ = Phase::kForward;
}

}  // namespace torchmem::memory
