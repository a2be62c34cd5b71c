// Fits a Network with Adam. A batch goes through a few samples at a time, and their gradients are
// added up, so working memory does not grow with the batch.
#pragma once

#include "core/memory/memory.h"
#include "libtorch/train/network.h"

namespace torchmem::train {

// All that an epoch changes. Each list follows Network::parameters().
struct Checkpoint {
  std::vector<at::Tensor> weights, mean, variance;
  double step = 0;
};

struct Settings {
  Index batch_size = 1;
  double learning_rate = 1e-3;
  double clip_norm = 0;  // of all gradients together; zero for no clipping
};

class Trainer {
 public:
  // `x` is (samples, time, channel, grid...) and `y` is (samples, channel, grid...): see gather().
  // They must outlive the trainer. `optimizer` has no weights, and may be empty for a fresh start.
  Trainer(Network network, at::Tensor x, at::Tensor y, const Settings& settings,
          const Checkpoint& optimizer);

  // One pass over `rows`, in that order. Returns the mean loss over the targets that are not
  // missing, or NaN if training has broken down.
  double train(at::IntArrayRef rows, const Poll& poll);
  double evaluate(at::IntArrayRef rows, const Poll& poll);

  // Copies the current state to kept(), where no later epoch, whole or cut short, can touch it.
  void keep();
  const Checkpoint& kept() const { return kept_; }

 private:
  double count_targets(at::IntArrayRef rows) const;
  // The sum of the losses. With gradients on, also adds theirs, divided by `count`, to `gradients`.
  double run(at::IntArrayRef rows, double count, std::vector<at::Tensor>& gradients,
             const Poll& poll) const;
  void update(std::vector<at::Tensor>& gradients);

  const memory::Manager::CacheHold cache_{memory::manager()};
  const Network network_;
  const at::Tensor x_, y_;
  const Settings settings_;
  std::vector<double> target_counts_;
  Checkpoint current_, kept_;
};

}  // namespace torchmem::train
