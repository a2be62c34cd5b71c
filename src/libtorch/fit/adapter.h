// What the fit needs of LibTorch's tensors. core/fit/tensors.h describes it.
#pragma once

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/fit/tensors.h"
#include "libtorch/convlstm/stack.h"

template <>
struct torchmem::fit::Adapter<at::Tensor> : convlstm::op::Adapter<at::Tensor> {
  using Stack = convlstm::Stack;

  // Backward stays on the calling thread: R torch's CUDA callback waits for ever on any other.
  class Autograd {
   public:
    explicit Autograd(bool is_enabled) {
      c10::AutogradState::set_tls_state({is_enabled, false, false, false});
    }
    ~Autograd() { c10::AutogradState::set_tls_state(saved_); }

   private:
    const c10::AutogradState saved_ = c10::AutogradState::get_tls_state();
  };

  static void keep_prepared_weights(Stack& stack) {
    stack.prepared = std::make_shared<convlstm::PreparedWeights>();
  }

  static Tensor abs(const Tensor& tensor) { return tensor.abs(); }
  static Tensor softplus(const Tensor& tensor) { return at::softplus(tensor); }
  static Tensor grid_mean(const Tensor& tensor) { return tensor.mean({-2, -1}, /*keepdim=*/true); }
  static Tensor stack(const Tensors& parts, Index dim) { return at::stack(parts, dim); }
  static Tensor where(const Tensor& condition, const Tensor& yes, const Tensor& no) {
    return at::where(condition, yes, no);
  }

  static void require_gradient(const Tensor& weight) { weight.requires_grad_(true); }
  static Tensors gradients(const Tensor& loss, const Tensors& weights) {
    return torch::autograd::grad({loss}, weights);
  }
  static void adam(const Tensors& weights, const Tensors& gradients, const Tensors& mean,
                   const Tensors& variance, const Tensors& steps, const AdamStep& how) {
    at::_fused_adam_(weights, gradients, mean, variance, {}, steps, how.learning_rate, how.beta1,
                     how.beta2, /*weight_decay=*/0, how.epsilon, /*amsgrad=*/false,
                     /*maximize=*/false);
  }
};
