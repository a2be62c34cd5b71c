#include "libtorch/train/network.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <numeric>

#include "libtorch/memory/memory.h"

namespace torchmem::train {
namespace {

using convlstm::ceil_div;

// Pads the grid with zeros to whole patches, and moves each patch's pixels into channels.
at::Tensor fold(const at::Tensor& frames, Index patch) {
  if (patch == 1) return frames;
  const Index rows = ceil_div(frames.size(3), patch);
  const Index columns = ceil_div(frames.size(4), patch);
  return at::constant_pad_nd(
             frames, {0, columns * patch - frames.size(4), 0, rows * patch - frames.size(3)})
      .reshape({-1, rows, patch, columns, patch})
      .permute({0, 2, 4, 1, 3})
      .reshape({frames.size(0), frames.size(1), -1, rows, columns});
}

// The inverse of fold() for one step, as (sample, level, channel, height, width).
at::Tensor unfold(const at::Tensor& folded, Index patch, Index levels, Index height, Index width) {
  const Index rows = folded.size(2);
  const Index columns = folded.size(3);
  return folded.reshape({-1, patch, patch, rows, columns})
      .permute({0, 3, 1, 4, 2})
      .reshape({folded.size(0), levels, -1, rows * patch, columns * patch})
      .narrow(3, 0, height)
      .narrow(4, 0, width);
}

// What the stack reads for `frames`, which start at step `first` of what is known.
at::Tensor stack_input(const at::Tensor& frames, const std::vector<at::Tensor>& known, Index first,
                       Index patch) {
  std::vector<at::Tensor> parts{fold(frames, patch)};
  for (const at::Tensor& all : known) {
    const at::Tensor part = all.narrow(1, first, frames.size(1)).nan_to_num(0.0);
    const bool uniform = part.size(3) == 1 && part.size(4) == 1;
    parts.push_back(uniform ? part.expand({-1, -1, -1, parts[0].size(3), parts[0].size(4)})
                            : fold(part, patch));
  }
  return parts.size() == 1 ? parts[0] : at::cat(parts, 2);
}

// Each other level lies a positive step further from the median, so that no two cross.
at::Tensor ordered_levels(const at::Tensor& raw, const at::Tensor& centre, Index median) {
  std::vector<at::Tensor> levels(raw.size(1));
  levels[median] = centre;
  for (Index i = median + 1; i < raw.size(1); ++i) {
    levels[i] = levels[i - 1].add(at::softplus(raw.select(1, i)));
  }
  for (Index i = median - 1; i >= 0; --i) {
    levels[i] = levels[i + 1].sub(at::softplus(raw.select(1, i)));
  }
  return at::stack(levels, 1);
}

}  // namespace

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

at::Tensor Network::roll_out(const at::Tensor& x, const std::vector<at::Tensor>& known,
                             Index horizon, const at::Tensor& truth, const Poll& poll) const {
  const Index window = x.size(1);
  at::Tensor frames = x.nan_to_num(0.0);
  std::vector<convlstm::State> states;
  std::vector<at::Tensor> leads;
  for (Index lead = 0;; ++lead) {
    poll();
    const at::Tensor input = stack_input(frames, known, window + lead - frames.size(1), patch);
    states = convlstm::run_stack(stack, input, states).states;
    const at::Tensor& h = states.back().h;
    const at::Tensor raw = unfold(head_weight.defined() ? at::conv2d(h, head_weight, head_bias) : h,
                                  patch, levels.size(0), x.size(3), x.size(4));
    at::Tensor next = raw.select(1, median);
    if (residual) next = next.add(frames.select(1, -1));
    leads.push_back(ordered_levels(raw, next, median));
    if (lead + 1 == horizon) return at::stack(leads, 1);

    if (feedback.gain.defined()) {
      if (loss == Loss::kCrossEntropy) next = next.sigmoid();
      if (truth.defined()) {
        next = at::where(truth.select(1, lead).isnan(), next, truth.select(1, lead));
      }
      next = next.mul(feedback.gain).add(feedback.offset).masked_fill(feedback.offset.isnan(), 0);
    } else {
      next = at::zeros_like(x.select(1, 0));
    }
    frames = carries ? next.unsqueeze(1) : at::cat({frames.slice(1, 1), next.unsqueeze(1)}, 1);
    if (!carries) states.clear();
  }
}

void forecast(Network network, const Inputs& inputs, Index piece, const at::Tensor& out,
              const Poll& poll) {
  const memory::Manager::CacheHold cache(memory::manager());
  const c10::NoGradGuard no_grad;
  network.prepare_once();
  const at::Device device = network.device();
  std::vector<Index> all(out.size(0));
  std::iota(all.begin(), all.end(), 0);
  for_each_piece(all, piece, [&](Index first, at::IntArrayRef rows) {
    const at::Tensor leads = network.roll_out(
        gather(inputs.x, rows, device), gather(inputs.known, rows, device), out.size(1), {}, poll);
    out.narrow(0, first, leads.size(0)).copy_(leads.cpu());
  });
}

}  // namespace torchmem::train
