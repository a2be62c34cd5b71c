// Tells from inside an allocator when the outermost backward pass has ended.
#pragma once

#include <atomic>
#include <memory>

namespace torchmem::memory {

class BackwardWatch {
 public:
  // Call on each allocation. Returns whether this thread is running a backward pass.
  bool observe();

  // Whether any thread is. Hooks and checkpoints allocate on the main thread meanwhile.
  bool is_running() const { return counts_->running > 0; }

  // True once for each time that the last running pass has ended.
  bool take_ended() { return !is_running() && counts_->ended.exchange(false); }

 private:
  struct Counts {
    std::atomic<int> running{0};
    std::atomic<bool> ended{false};
  };
  class Token;

  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
};

}  // namespace torchmem::memory
