#include "libtorch/train/network.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <c10/core/GradMode.h>

#include <numeric>

#include "core/kernels/gate_math.h"
#include "core/memory/memory.h"

namespace torchmem::train {

std::vector<at::Tensor> Network::parameters() const {
  std::vector<at::Tensor> found;
  const auto add = [&](const at::Tensor& tensor) {
    if (tensor.defined()) found.push_back(tensor);
  };
  for (const convlstm::Layer& layer : stack.layers) {
    for (const convlstm::Parameters& direction : layer.directions) {
      add(direction.weight);
      add(direction.bias);
      add(direction.peephole);
    }
  }
  add(head_weight);
  add(head_bias);
  return found;
}

at::Tensor Network::forward(const at::Tensor& x) const {
  const at::Tensor h = convlstm::run_stack(stack, x.nan_to_num(0.0)).states.back().h;
  return head_weight.defined() ? at::conv2d(h, head_weight, head_bias) : h;
}

Index Network::samples_at_once(at::IntArrayRef sample) const {
  // Enough to repay preparing the weights on a CPU, and to fill a GPU.
  const memory::Bytes budget = (device().is_cpu() ? 36 : 256) * memory::kMiB;
  constexpr Index kValuesPerUnit = kernels::kTapeValues + 2;  // with y and its gradient

  std::vector<Index> sizes = sample.vec();
  sizes.insert(sizes.begin(), 1);
  Index values = 0;
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const convlstm::LayerShape shape = convlstm::layer_shape(stack, i, sizes);
    values += shape.steps * shape.pixels() * (kValuesPerUnit * shape.hidden + shape.inputs);
  }
  const Index fitting = std::max<Index>(budget / (values * Index{sizeof(float)}), 1);
  const Index threads = device().is_cpu() ? at::get_num_threads() : 1;
  return fitting > threads ? fitting / threads * threads : fitting;
}

void forecast(const Network& network, const at::Tensor& x, const at::Tensor& never_seen,
              const at::Tensor& out, const Poll& poll) {
  const memory::Manager::CacheHold cache(memory::manager());
  const c10::NoGradGuard no_grad;
  const Index piece = network.samples_at_once(x.sizes().slice(1));
  for (Index first = 0; first < x.size(0); first += piece) {
    std::vector<Index> rows(std::min(piece, x.size(0) - first));
    std::iota(rows.begin(), rows.end(), first);
    at::Tensor window = gather(x, rows, network.x_scaling, network.device());
    for (Index step = 0; step < out.size(1); ++step) {
      poll();
      at::Tensor raw = network.forward(window);
      if (network.loss == Loss::kCrossEntropy) raw = raw.sigmoid();
      const at::Tensor frame = network.y_scaling.invert(raw.cpu()).masked_fill_(never_seen, NAN);
      out.narrow(0, first, frame.size(0)).select(1, step).copy_(frame);
      if (step + 1 == out.size(1)) break;
      const at::Tensor next = network.x_scaling.apply(frame).to(window.options());
      window = at::cat({window.slice(1, 1), next.unsqueeze(1)}, 1);
    }
  }
}

}  // namespace torchmem::train
