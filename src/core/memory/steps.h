// Finds where the steps of a loop end, from the backward passes that the host reports.
//
// A step ends when the outermost backward pass does. The optimizer's update comes after that, and
// belongs to the same step: its temporaries, several times the size of the weights, should not sit
// under the next step's peak. So a step may be closed twice, and the second time extends it.
#pragma once

#include <atomic>
#include <cstdint>

namespace torchmem::memory {

enum class Boundary : std::uint8_t {
  kNone,
  kPiece,   // one of a step's several backward passes, whose garbage may be collected
  kStep,    // closes a new step
  kUpdate,  // adds what has happened since to the step that was closed last
};

// What autograd is doing on the main thread, as it makes a request.
struct Activity {
  bool gradients = true;
  std::uint64_t nodes = 0;  // how many the thread has ever made
};

class StepTracker {
 public:
  // These four are for any thread.
  void begin_pass() { ++passes_; }
  // `ends_step` is false for a pass that failed, and for one whose gradients will be
  // differentiated.
  void end_pass(bool ends_step);
  int running_passes() const { return passes_; }
  // How many outermost passes have ended a step, or a piece of one.
  std::uint64_t completed_passes() const { return completed_passes_; }

  // The rest is for the main thread. Each says which boundary, if any, to close now.

  // A step whose backward pass has ended since the last call.
  Boundary take_finished(const Activity& now);
  // The end of an update.
  Boundary follow(const Activity& now);
  // For the user's own mark, which tags the step that backward has just closed, once.
  Boundary mark();
  // An update that is still open. Nothing later extends its step.
  Boundary settle();

  // While there is a hold, all backward passes belong to one step.
  void hold() { ++holds_; }
  void release();

  void restart();

 private:
  enum class Stage : std::uint8_t { kForward, kAfterBackward, kUpdate };

  bool has_finished() { return passes_ == 0 && finished_.exchange(false); }

  std::atomic<int> passes_{0};
  std::atomic<std::uint64_t> completed_passes_{0};
  std::atomic<bool> finished_{false};
  Stage stage_ = Stage::kForward;
  std::uint64_t nodes_at_step_end_ = 0;
  bool markable_ = false;
  int holds_ = 0;
  bool has_pieces_ = false;
};

}  // namespace torchmem::memory
