// Tells in which step an autograd node was made, by its sequence number. It does no locking.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

namespace torchmem::memory {

class StepMarks {
 public:
  // `nodes` is how many the main thread has made. A node is made before its operation's requests.
  void note_request(std::uint64_t nodes) { nodes_ = nodes; }

  void end_step() {
    if (ends_.empty() || ends_.back() != nodes_) ends_.push_back(nodes_);
    if (ends_.size() > kMostSteps) ends_.pop_front();
  }

  // The same for the nodes of one step. All before the latest kMostSteps count as one.
  std::int64_t step_of(std::uint64_t sequence) const {
    return std::upper_bound(ends_.begin(), ends_.end(), sequence) - ends_.begin();
  }

 private:
  static constexpr std::size_t kMostSteps = 65536;

  std::uint64_t nodes_ = 0;
  std::deque<std::uint64_t> ends_;
};

}  // namespace torchmem::memory
