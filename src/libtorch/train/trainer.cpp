#include "libtorch/train/trainer.h"

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/full.h>
#include <ATen/ops/isfinite.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>

namespace torchmem::train {
namespace {

// The defaults of torch's optim_adam().
constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kEpsilon = 1e-8;

// Backward stays on the calling thread: R torch's CUDA callback waits for ever on any other.
class LocalAutograd {
 public:
  explicit LocalAutograd(bool gradients) {
    c10::AutogradState::set_tls_state({gradients, false, false, false});
  }
  ~LocalAutograd() { c10::AutogradState::set_tls_state(saved_); }

 private:
  const c10::AutogradState saved_ = c10::AutogradState::get_tls_state();
  const memory::Manager::Aside aside_{memory::manager()};
};

at::Tensor summed_loss(Loss loss, const at::Tensor& output, const at::Tensor& target) {
  const at::Tensor known = target.nan_to_num(0.0);
  const at::Tensor each =
      loss == Loss::kCrossEntropy
          ? at::binary_cross_entropy_with_logits(output, known, {}, {}, at::Reduction::None)
          : (loss == Loss::kMse ? output.sub(known).square() : output.sub(known).abs());
  return each.masked_fill(target.isnan(), 0).sum();
}

std::vector<at::Tensor> copies(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> result;
  result.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors)
    result.push_back(tensor.detach().to(at::kCPU, false, true));
  return result;
}

template <class Visit>
void for_each_piece(at::IntArrayRef rows, std::size_t size, const Visit& visit) {
  for (std::size_t first = 0; first < rows.size(); first += size) {
    visit(rows.slice(first, std::min(size, rows.size() - first)));
  }
}

}  // namespace

Trainer::Trainer(Network network, at::Tensor x, at::Tensor y, const Settings& settings,
                 const Checkpoint& optimizer)
    : network_(std::move(network)),
      x_(std::move(x)),
      y_(std::move(y)),
      settings_(settings),
      current_{network_.parameters(), optimizer.mean, optimizer.variance, optimizer.step} {
  for (const at::Tensor& weight : current_.weights) {
    weight.requires_grad_(true);
    if (!optimizer.mean.empty()) continue;
    current_.mean.push_back(at::zeros_like(weight));
    current_.variance.push_back(at::zeros_like(weight));
  }
  for (Index row = 0; row < y_.size(0); ++row) {
    target_counts_.push_back(y_[row].isnan().logical_not_().sum().item<double>());
  }
  keep();
}

double Trainer::count_targets(at::IntArrayRef rows) const {
  double count = 0;
  for (const Index row : rows) count += target_counts_.at(row);
  return count;
}

double Trainer::run(at::IntArrayRef rows, double count, std::vector<at::Tensor>& gradients,
                    const Poll& poll) const {
  const at::Device device = network_.device();
  double total = 0;
  for_each_piece(rows, network_.samples_at_once(x_.sizes().slice(1)), [&](at::IntArrayRef piece) {
    poll();
    const at::Tensor loss =
        summed_loss(network_.loss, network_.forward(gather(x_, piece, network_.x_scaling, device)),
                    gather(y_, piece, network_.y_scaling, device));
    if (c10::GradMode::is_enabled()) {
      const auto share = torch::autograd::grad({loss.div(count)}, current_.weights);
      if (gradients.empty()) {
        for (const at::Tensor& gradient : share) gradients.push_back(gradient.contiguous());
      } else {
        for (std::size_t i = 0; i < share.size(); ++i) gradients[i].add_(share[i]);
      }
    }
    total += loss.item<double>();
  });
  return total;
}

void Trainer::update(std::vector<at::Tensor>& gradients) {
  const c10::NoGradGuard no_grad;
  if (settings_.clip_norm > 0) {
    double norm = 0;
    for (const at::Tensor& gradient : gradients) {
      norm = std::hypot(norm, gradient.norm().item<double>());
    }
    for (at::Tensor& gradient : gradients) gradient.mul_(std::min(settings_.clip_norm / norm, 1.0));
  }
  ++current_.step;
  const std::vector<at::Tensor> steps(gradients.size(),
                                      at::full({}, current_.step, gradients[0].options()));
  at::_fused_adam_(current_.weights, gradients, current_.mean, current_.variance, {}, steps,
                   settings_.learning_rate, kBeta1, kBeta2, 0, kEpsilon, false, false);
}

double Trainer::train(at::IntArrayRef rows, const Poll& poll) {
  const LocalAutograd autograd(true);
  double total = 0;
  for_each_piece(rows, settings_.batch_size, [&](at::IntArrayRef batch) {
    const double count = count_targets(batch);
    if (count == 0 || !std::isfinite(total)) return;
    std::vector<at::Tensor> gradients;
    total += run(batch, count, gradients, poll);
    update(gradients);
  });
  const auto is_finite = [](const at::Tensor& t) { return t.isfinite().all().item<bool>(); };
  const bool healthy = std::isfinite(total) &&
                       std::all_of(current_.weights.begin(), current_.weights.end(), is_finite);
  return healthy ? total / count_targets(rows) : NAN;
}

double Trainer::evaluate(at::IntArrayRef rows, const Poll& poll) {
  const LocalAutograd autograd(false);
  const double count = count_targets(rows);
  std::vector<at::Tensor> none;
  return run(rows, count, none, poll) / count;
}

void Trainer::keep() {
  kept_ = {copies(current_.weights), copies(current_.mean), copies(current_.variance),
           current_.step};
}

}  // namespace torchmem::train
