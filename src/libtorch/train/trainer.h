// Fits a Network with Adam. A batch goes through a few samples at a time, and their gradients are
// added up, so working memory does not grow with the batch. The host deals out the batches.
#pragma once

#include "libtorch/memory/memory.h"
#include "libtorch/train/network.h"

namespace torchmem::train {

// All that an update changes. Each list follows Network::parameters().
struct Checkpoint {
  std::vector<at::Tensor> weights, mean, variance;
  double step = 0;
};

struct Targets {
  Source y;        // a step for each lead
  Source weights;  // of the loss, like `y`; its values are undefined for equal weights
};

struct Batch {
  std::vector<Index> rows;
  Index piece = 1;  // the most samples that go through together
  // (row, lead, 1, 1, 1) on the CPU: 0 where the target is fed back, and NaN where the forecast is.
  // Undefined for forecasts throughout.
  at::Tensor teaching;
};

class Trainer {
 public:
  // The sources must outlive the trainer. `optimizer` has no weights, and may be empty for a fresh
  // start.
  Trainer(Network network, Inputs inputs, Targets targets, const Checkpoint& optimizer);

  // Both return the weighted sum of the losses, over the targets that are not missing, and wait for
  // the device only once. If they throw, the weights are as they were.
  double evaluate(const Batch& batch, const Poll& poll);
  // Leaves the gradient of that sum, divided by `total_weight`, for update().
  double differentiate(const Batch& batch, double total_weight, const Poll& poll);

  // `clip_norm` is of all gradients together; zero for no clipping.
  void update(double learning_rate, double clip_norm);

  bool is_finite() const;

  // Copies the current state to kept(), where no later epoch, whole or cut short, can touch it.
  void keep();
  const Checkpoint& kept() const { return kept_; }

 private:
  template <class Visit>
  double sum_losses(const Batch& batch, const Poll& poll, const Visit& visit) const;

  const memory::Manager::CacheHold cache_{memory::manager()};
  Network network_;
  const Inputs inputs_;
  const Targets targets_;
  Checkpoint current_, kept_;
  std::vector<at::Tensor> gradients_;
};

}  // namespace torchmem::train
