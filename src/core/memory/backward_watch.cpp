#include "core/memory/backward_watch.h"

#include <torch/csrc/autograd/engine.h>

namespace torchmem::memory {

// Lives in a pass's final callback. A pass that fails never calls that, but still destroys it.
class BackwardWatch::Token {
 public:
  explicit Token(std::shared_ptr<Counts> counts) : counts_(std::move(counts)) {
    ++counts_->running;
  }
  ~Token() { end(false); }

  void end(bool completed) {
    if (over_.exchange(true)) return;
    if (completed) counts_->ended = true;
    --counts_->running;
  }

 private:
  std::shared_ptr<Counts> counts_;
  std::atomic<bool> over_{false};
};

bool BackwardWatch::observe() {
  const int task = torch::autograd::get_current_graph_task_id();
  if (task < 0) return false;
  thread_local int watched = -1;
  if (std::exchange(watched, task) != task) {
    torch::autograd::Engine::get_default_engine().queue_callback(
        [token = std::make_shared<Token>(counts_)] { token->end(true); });
  }
  return true;
}

}  // namespace torchmem::memory
