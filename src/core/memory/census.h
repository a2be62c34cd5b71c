// Splits what is allocated at one moment by kind, and says which moments are worth that.
// docs/internals/diagnosis.md gives the rules.
#pragma once

#include <algorithm>
#include <optional>

#include "core/memory/holdings.h"

namespace torchmem::memory {

// The tensors that the host has found. A storage counts once, for the first of these that has it.
struct CensusTensors {
  TensorHandles weights;
  TensorHandles optimizer;
  TensorHandles others;
};

struct Census {
  struct Weight {
    Bytes size = 0;
    Bytes gradient = 0;
    // These are of the graph that has been made since the last backward pass.
    std::int64_t uses = 0;
    Bytes saved_before = kUnknown;  // activations that are older than its first use
    std::uint64_t first_use = Contents::kLeaf;
  };
  std::vector<Weight> weights;
  std::vector<Bytes> optimizer;
  std::vector<Bytes> others;  // 0 for one that has a graph, and so is an activation
  Bytes activations = 0;
  Bytes largest = 0;  // of the activations
  std::uint64_t newest_node = 0;
};

// Nodes from `first_node` on were made since the last backward pass. No graph is read without it.
Census take_census(const CensusTensors& tensors, Inspector& inspector,
                   std::optional<std::uint64_t> first_node);

// A census takes milliseconds, so a climb gets one for each eighth that it rises. If the loop then
// comes back to its peak, it gets one more there.
class CensusTrigger {
 public:
  explicit CensusTrigger(Bytes level = 0) : start_(level), counted_(level), highest_(level) {}

  // Requests that are small together are not worth a look at the level.
  bool is_worth_a_look(Bytes request) {
    unseen_ += request;
    if (unseen_ < kLeastRequests) return false;
    unseen_ = 0;
    return true;
  }

  bool is_due(Bytes level) {
    highest_ = std::max(highest_, level);
    if (level < highest_ - highest_ / 8 && highest_ >= start_ + kLeastRise) last_peak_ = highest_;
    const bool is_higher = level >= counted_ + counted_ / 8 + kLeastRise;
    const bool is_back_at_peak = level >= last_peak_ - last_peak_ / 64 &&
                                 counted_ < last_peak_ - last_peak_ / 32 - kLeastGap;
    if (is_higher || is_back_at_peak) counted_ = level;
    return is_higher || is_back_at_peak;
  }

 private:
  static constexpr Bytes kLeastRequests = 64 * kKiB;
  static constexpr Bytes kLeastRise = 4 * kMiB;
  static constexpr Bytes kLeastGap = kMiB / 2;

  Bytes start_;
  Bytes counted_;
  Bytes highest_;
  Bytes last_peak_ = 0;  // the highest level from which it has come down
  Bytes unseen_ = 0;
};

}  // namespace torchmem::memory
