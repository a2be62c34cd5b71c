#include "libtorch/train/trainer.h"

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <utility>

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

// The loss of each target. `output` has a dimension for the levels after that of the leads.
at::Tensor losses(const Network& network, const at::Tensor& output, const at::Tensor& target) {
  if (network.loss == Loss::kPinball) {
    const at::Tensor error = target.unsqueeze(2).sub(output);
    return error.mul(network.levels).add(error.neg().relu()).mean(2);
  }
  const at::Tensor point = output.squeeze(2);
  if (network.loss == Loss::kCrossEntropy) {
    return at::binary_cross_entropy_with_logits(point, target, {}, {}, at::Reduction::None);
  }
  return network.loss == Loss::kMse ? point.sub(target).square() : point.sub(target).abs();
}

std::vector<at::Tensor> host_copies(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> result;
  result.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    result.push_back(tensor.detach().to(at::kCPU, /*non_blocking=*/false, /*copy=*/true));
  }
  return result;
}

}  // namespace

Trainer::Trainer(Network network, Inputs inputs, Targets targets, const Checkpoint& optimizer)
    : network_(std::move(network)),
      inputs_(std::move(inputs)),
      targets_(std::move(targets)),
      current_{network_.parameters(), optimizer.mean, optimizer.variance, optimizer.step} {
  for (const at::Tensor& weight : current_.weights) {
    weight.requires_grad_(true);
    if (!optimizer.mean.empty()) continue;
    current_.mean.push_back(at::zeros_like(weight));
    current_.variance.push_back(at::zeros_like(weight));
  }
  network_.prepare_once();
  keep();
}

// Calls `visit` with the summed loss of each piece.
template <class Visit>
double Trainer::sum_losses(const Batch& batch, const Poll& poll, const Visit& visit) const {
  const at::Device device = network_.device();
  const at::Tensor teaching =
      batch.teaching.defined() ? upload(batch.teaching, device) : at::Tensor();
  const at::Tensor total = at::zeros({}, at::dtype(at::kDouble).device(device));
  for_each_piece(batch.rows, batch.piece, [&](Index first, at::IntArrayRef rows) {
    const at::Tensor y = gather(targets_.y, rows, device);
    const at::Tensor output = network_.roll_out(
        gather(inputs_.x, rows, device), gather(inputs_.known, rows, device), y.size(1),
        teaching.defined() ? y.add(teaching.narrow(0, first, y.size(0))) : at::Tensor(), poll);
    at::Tensor each = losses(network_, output, y.nan_to_num(0.0));
    if (targets_.weights.values.defined()) each = each.mul(gather(targets_.weights, rows, device));
    const at::Tensor loss = each.masked_fill(y.isnan(), 0).sum();
    visit(loss);
    total.add_(loss.detach());
  });
  return total.item<double>();
}

double Trainer::evaluate(const Batch& batch, const Poll& poll) {
  const LocalAutograd autograd(false);
  return sum_losses(batch, poll, [](const at::Tensor& /*loss*/) {});
}

double Trainer::differentiate(const Batch& batch, double total_weight, const Poll& poll) {
  const LocalAutograd autograd(true);
  gradients_.clear();
  return sum_losses(batch, poll, [&](const at::Tensor& loss) {
    const auto share = torch::autograd::grad({loss.div(total_weight)}, current_.weights);
    if (gradients_.empty()) {
      for (const at::Tensor& gradient : share) gradients_.push_back(gradient.contiguous());
    } else {
      for (std::size_t i = 0; i < share.size(); ++i) gradients_[i].add_(share[i]);
    }
  });
}

void Trainer::update(double learning_rate, double clip_norm) {
  const LocalAutograd autograd(false);
  const std::vector<at::Tensor> gradients = std::exchange(gradients_, {});
  if (clip_norm > 0) {
    std::vector<at::Tensor> norms;
    norms.reserve(gradients.size());
    for (const at::Tensor& gradient : gradients) norms.push_back(gradient.norm());
    const at::Tensor excess = at::stack(norms).norm().div(clip_norm).clamp_min(1);
    for (const at::Tensor& gradient : gradients) gradient.div_(excess);
  }
  ++current_.step;
  network_.prepare_once();
  const std::vector<at::Tensor> steps(gradients.size(),
                                      at::full({}, current_.step, gradients.at(0).options()));
  at::_fused_adam_(current_.weights, gradients, current_.mean, current_.variance, {}, steps,
                   learning_rate, kBeta1, kBeta2, 0, kEpsilon, false, false);
}

bool Trainer::is_finite() const {
  const LocalAutograd autograd(false);
  std::vector<at::Tensor> each;
  each.reserve(current_.weights.size());
  for (const at::Tensor& weight : current_.weights) each.push_back(weight.isfinite().all());
  return at::stack(each).all().item<bool>();
}

void Trainer::keep() {
  kept_ = {host_copies(current_.weights), host_copies(current_.mean),
           host_copies(current_.variance), current_.step};
}

}  // namespace torchmem::train
