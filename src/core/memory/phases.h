// Tells which phase of the host's loop a request belongs to.
//
// With gradients on it is forward. With gradients off it may be the optimizer's update, evaluation,
// or the inside of a custom autograd node, and only the host's call stack tells these apart.
// Reading that is slow, so an answer holds until gradients are on again, and an update that repeats
// the requests of an earlier one is recognised without asking.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <unordered_map>

#include "core/memory/steps.h"
#include "core/memory/types.h"

namespace torchmem::memory {

// Stored reports and log files rely on these numbers.
enum class Phase : std::uint8_t { kForward = 0, kBackward = 1, kUpdate = 2, kEvaluation = 3 };

inline constexpr std::array<const char*, 4> kPhaseNames{"forward", "backward", "update",
                                                        "evaluation"};

// The most that was allocated in each phase, or kUnknown for one that made no request.
struct PhasePeaks {
  std::array<Bytes, kPhaseNames.size()> bytes{kUnknown, kUnknown, kUnknown, kUnknown};

  Bytes operator[](Phase phase) const { return bytes[static_cast<std::size_t>(phase)]; }
  Bytes& operator[](Phase phase) { return bytes[static_cast<std::size_t>(phase)]; }
  void raise(Phase phase, Bytes level);
  void merge(const PhasePeaks& other);
};

// What the host's call stack shows while gradients are off. R/mem-phase.R gives these numbers.
enum class HostCode : std::uint8_t {
  kOther = 0,
  kOptimizer = 1,
  kInference = 2,     // a module that was called with gradients off
  kForward = 3,       // a module that was called with gradients on
  kModuleMethod = 4,  // such as the one that sets up a module's weights
};

// `in_node` says that an autograd node has just been made, which switches gradients off by itself.
using ReadHostStack = std::function<HostCode(bool in_node)>;

class PhaseTracker {
 public:
  // These two are for any thread. The phase is that of the latest request.
  Phase phase() const { return phase_; }
  void note_backward() { phase_ = Phase::kBackward; }

  // The rest is for the main thread.
  void connect(ReadHostStack read) { read_stack_ = std::move(read); }
  // `passes` is how many backward passes have ended a step so far.
  void note_request(const Activity& now, std::uint64_t passes, Bytes size);
  // What follows is no part of an evaluation that is under way.
  void end_evaluation();
  // A new loop begins, when so many passes have completed.
  void restart(std::uint64_t passes);

 private:
  Phase without_gradients(bool made_node, Bytes size);
  HostCode read_stack(bool in_node) const {
    return read_stack_ ? read_stack_(in_node) : HostCode::kOther;
  }

  std::atomic<Phase> phase_{Phase::kForward};
  ReadHostStack read_stack_;
  std::uint64_t nodes_ = 0;
  std::uint64_t passes_ = 0;
  bool has_graph_ = false;       // forward has made nodes since the last backward pass
  bool inside_forward_ = false;  // forward has switched gradients off for a while
  bool may_update_ = false;      // nothing but an update has followed the last backward pass
  // Requests in a row with gradients off, beside a graph, that the stack has not explained.
  std::uint64_t unexplained_ = 0;
  // A hash of the sizes that the update has requested so far. For each such hash of earlier
  // updates, `updates_` says whether one of them ended there.
  std::uint64_t update_ = 0;
  std::unordered_map<std::uint64_t, bool> updates_;
};

}  // namespace torchmem::memory
