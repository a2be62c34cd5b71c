// A small residual network with Adam, for checking that spilling changes no result.
#pragma once

#include <ATen/Context.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <functional>

class PagedModel {
 public:
  struct Shape {
    int layers;
    int width;
    int accumulation = 1;
    bool keeps_gradients = true;  // and zeroes them, where others make new ones
  };

  PagedModel(const Shape& shape, c10::Device device, unsigned seed)
      : shape_(shape), device_(device) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    generator.set_current_seed(seed);
    for (int i = 0; i < shape.layers; ++i) {
      const at::Tensor weight = at::randn({shape.width, shape.width}, device).div_(shape.width);
      layers_.push_back({weight.requires_grad_(), at::zeros_like(weight), at::zeros_like(weight),
                         at::zeros({kChannels}, device), at::ones({kChannels}, device)});
    }
  }

  void step(int rows) {
    for (int pass = 0; pass < shape_.accumulation; ++pass) {
      at::Tensor x = at::randn({rows / kRowsInSample * kRowsInSample, shape_.width}, device_);
      for (const Layer& layer : layers_) x = wrap([&] { return forward(layer, x); });
      torch::autograd::backward({x.square().mean()});
    }
    const c10::NoGradGuard no_gradients;
    for (const Layer& layer : layers_) {
      at::Tensor& gradient = layer.weight.mutable_grad();
      layer.mean.mul_(0.9).add_(gradient, 0.1);
      layer.variance.mul_(0.99).addcmul_(gradient, gradient, 0.01);
      layer.weight.addcdiv_(layer.mean, layer.variance.sqrt().add_(1e-8), -1e-3);
      gradient = shape_.keeps_gradients ? gradient.zero_() : at::Tensor();
    }
  }

  // On the CPU, with the running means.
  at::Tensor flat_weights() const {
    std::vector<at::Tensor> parts;
    for (const Layer& layer : layers_) {
      parts.insert(parts.end(), {layer.weight.detach().cpu().flatten(), layer.running_mean.cpu()});
    }
    return at::cat(parts);
  }

  // It runs each block.
  std::function<at::Tensor(const std::function<at::Tensor()>&)> wrap = [](const auto& block) {
    return block();
  };

 private:
  // So many that the statistics of batch norm are large enough to move.
  static constexpr int kChannels = 1024;
  static constexpr int kRowsInSample = 16;

  struct Layer {
    at::Tensor weight, mean, variance, running_mean, running_variance;
  };

  static at::Tensor forward(const Layer& layer, const at::Tensor& x) {
    const at::Tensor hidden = at::dropout(x.mm(layer.weight.t()).tanh(), 0.1, true);
    const at::Tensor part = hidden.slice(1, 0, kChannels / kRowsInSample).reshape({-1, kChannels});
    const at::Tensor normal =
        at::batch_norm(at::cat({part, part.square()}), {}, {}, layer.running_mean,
                       layer.running_variance, true, 0.1, 1e-5, false);
    return x.add(hidden).add(normal.sin().mean());
  }

  const Shape shape_;
  const c10::Device device_;
  std::vector<Layer> layers_;
};
