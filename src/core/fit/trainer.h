// Fits a Network with Adam. A batch goes through a few samples at a time, and their gradients are
// added up, so working memory does not grow with the batch. The host deals out the batches.
#pragma once

#include <utility>

#include "core/fit/network.h"

namespace torchmem::fit {

struct Targets {
  Source y;        // a step for each lead
  Source weights;  // of the loss, like `y`; its values are absent for equal weights
  Array levels;    // of the quantiles; just 0.5 for a point forecast
};

// Each list follows Network::parameters().
template <class Values>
struct Moments {
  std::vector<Values> mean, variance;
  double step = 0;
};

// All that training changes, in main memory.
struct State {
  std::vector<Floats> weights;
  Moments<Floats> moments;
};

struct Batch {
  Sizes rows;
  Index piece = 1;  // the most samples that go through together
  // (row, lead, 1, 1, 1): 0 where the target is fed back, and NaN where the forecast is. Absent for
  // forecasts throughout.
  Array teaching = {};
};

// What the host sees of a trainer, whatever its tensors.
class Trainer {
 public:
  virtual ~Trainer() = default;

  // Both return the weighted sum of the losses, over the targets that are not missing, and wait for
  // the device only once. If they throw, the weights are as they were.
  virtual double evaluate(const Batch& batch, const Poll& poll) = 0;
  // Leaves the gradient of that sum, divided by `total_weight`, for update().
  virtual double differentiate(const Batch& batch, double total_weight, const Poll& poll) = 0;

  // For a batch whose parts other trainers differentiate. Both follow Network::parameters().
  virtual std::vector<Floats> gradients() const = 0;
  virtual void set_gradients(const std::vector<Array>& gradients) = 0;

  // `clip_norm` is of all gradients together; zero for no clipping.
  virtual void update(double learning_rate, double clip_norm) = 0;

  virtual bool is_finite() const = 0;

  virtual std::vector<Floats> weights() const = 0;
  virtual Moments<Floats> moments() const = 0;

  State state() const { return {weights(), moments()}; }

  // The state to fall back on. A copy for each epoch in the host's heap would pile up as garbage.
  void keep() { kept_ = state(); }
  const State& kept() const { return kept_; }

 private:
  State kept_;
};

template <class Tensor>
class TensorTrainer final : public Trainer {
 public:
  // The sources must outlive the trainer. `resumed` is empty for a fresh start.
  TensorTrainer(Network<Tensor> network, Inputs inputs, Targets targets,
                const Moments<Array>& resumed)
      : network_(std::move(network)),
        inputs_(std::move(inputs)),
        targets_(std::move(targets)),
        levels_(upload<Tensor>(targets_.levels, network_.device).reshape({-1, 1, 1, 1})),
        weights_(network_.parameters()) {
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const auto start = [&](const std::vector<Array>& saved) {
        return saved.empty() ? weights_[i].new_zeros(Torch::sizes(weights_[i]))
                             : like_weight(i, saved.at(i));
      };
      moments_.mean.push_back(start(resumed.mean));
      moments_.variance.push_back(start(resumed.variance));
      Torch::require_gradient(weights_[i]);
    }
    moments_.step = resumed.step;
    Torch::keep_prepared_weights(network_.stack);
  }

  double evaluate(const Batch& batch, const Poll& poll) override {
    const Scope scope(false);
    return sum_losses(batch, poll, [](const Tensor& /*loss*/) {});
  }

  double differentiate(const Batch& batch, double total_weight, const Poll& poll) override {
    const Scope scope(true);
    gradients_.clear();
    return sum_losses(batch, poll, [&](const Tensor& loss) {
      const Tensors share = Torch::gradients(loss / total_weight, weights_);
      if (gradients_.empty()) {
        for (const Tensor& gradient : share) gradients_.push_back(gradient.contiguous());
      } else {
        for (std::size_t i = 0; i < share.size(); ++i) gradients_[i].add_(share[i]);
      }
    });
  }

  void update(double learning_rate, double clip_norm) override {
    const Scope scope(false);
    const Tensors gradients = std::exchange(gradients_, {});
    if (clip_norm > 0) {
      const Tensor norms = stack_each(gradients, [](const Tensor& each) { return each.norm(); });
      const Tensor excess = (norms.norm() / clip_norm).clamp_min(1);
      for (const Tensor& gradient : gradients) gradient.div_(excess);
    }
    ++moments_.step;
    Torch::keep_prepared_weights(network_.stack);
    const Tensors steps(gradients.size(), gradients.at(0).new_zeros(Sizes()) + moments_.step);
    Torch::adam(weights_, gradients, moments_.mean, moments_.variance, steps, {learning_rate});
  }

  bool is_finite() const override {
    const Scope scope(false);
    // Zero times Inf or NaN is NaN.
    const Tensor sums = stack_each(weights_, [](const Tensor& each) { return (each * 0.0).sum(); });
    return total(sums) == 0;
  }

  std::vector<Floats> gradients() const override { return download_each(gradients_); }

  void set_gradients(const std::vector<Array>& gradients) override {
    gradients_.clear();
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      gradients_.push_back(like_weight(i, gradients.at(i)));
    }
  }

  std::vector<Floats> weights() const override { return download_each(weights_); }

  Moments<Floats> moments() const override {
    return {download_each(moments_.mean), download_each(moments_.variance), moments_.step};
  }

 private:
  using Torch = Adapter<Tensor>;
  using Tensors = std::vector<Tensor>;

  // The trainer's work is no part of a loop that the user may have around it.
  struct Scope {
    explicit Scope(bool gradients) : autograd(gradients) {}
    const typename Torch::Autograd autograd;
    const memory::Manager::Aside aside{memory::manager()};
  };

  Tensor like_weight(std::size_t i, const Array& values) const {
    return upload<Tensor>(values, network_.device).reshape(Torch::sizes(weights_[i]));
  }

  static std::vector<Floats> download_each(const Tensors& tensors) {
    std::vector<Floats> all;
    all.reserve(tensors.size());
    for (const Tensor& tensor : tensors) all.push_back(download(tensor));
    return all;
  }

  template <class Reduce>
  static Tensor stack_each(const Tensors& tensors, const Reduce& reduce) {
    Tensors each;
    each.reserve(tensors.size());
    for (const Tensor& tensor : tensors) each.push_back(reduce(tensor));
    return Torch::stack(each, 0);
  }

  static double total(const Tensor& tensor) {
    const std::vector<float> values = download(tensor).values;
    return std::accumulate(values.begin(), values.end(), 0.0);
  }

  // The weighted sum over some rows, of the mean over the levels.
  Tensor loss_of(const Sizes& rows, const Array& teaching, const Poll& poll) const {
    const std::string& device = network_.device;
    const Tensor y = upload<Tensor>(targets_.y, rows, device);
    const Tensor truth = teaching.defined() ? y + upload<Tensor>(teaching, device) : Tensor();
    const Tensor output = network_.run(inputs_, rows, y.size(1), truth, poll);
    const Tensor target = y.unsqueeze(2);
    Tensor each = point_loss<Torch>(network_.rollout.loss, output, zero_missing(target), levels_);
    if (targets_.weights.values.defined()) {
      each = each * upload<Tensor>(targets_.weights, rows, device).unsqueeze(2);
    }
    return each.masked_fill(target.isnan(), 0).sum() / static_cast<double>(levels_.size(0));
  }

  // Calls `visit` with the loss of each piece.
  template <class Visit>
  double sum_losses(const Batch& batch, const Poll& poll, const Visit& visit) const {
    const auto pieces = convlstm::ceil_div(static_cast<Index>(batch.rows.size()), batch.piece);
    const Tensor losses = Torch::new_floats({pieces}, network_.device);
    for_each_piece(batch.rows, batch.piece, [&](Index first, const Sizes& rows) {
      const auto count = static_cast<Index>(rows.size());
      const Tensor loss = loss_of(
          rows, batch.teaching.defined() ? batch.teaching.rows(first, count) : Array(), poll);
      visit(loss);
      losses.select(0, first / batch.piece).copy_(loss.detach());
    });
    return total(losses);
  }

  const memory::Manager::CacheHold cache_{memory::manager()};
  Network<Tensor> network_;
  const Inputs inputs_;
  const Targets targets_;
  const Tensor levels_;
  const Tensors weights_;
  Moments<Tensor> moments_;
  Tensors gradients_;
};

}  // namespace torchmem::fit
