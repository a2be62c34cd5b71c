// A ConvLSTM that turns a sequence into one frame.
#pragma once

#include <functional>

#include "libtorch/convlstm/stack.h"
#include "libtorch/train/samples.h"

namespace torchmem::train {

using convlstm::Index;

// Called between pieces of work. It may throw, to stop them.
using Poll = std::function<void()>;

enum class Loss : std::uint8_t { kMse, kMae, kCrossEntropy };

struct Network {
  convlstm::Stack stack;
  // A linear map of each pixel of the last h, (outputs, hidden, 1, 1) and (outputs), or undefined.
  at::Tensor head_weight, head_bias;
  Scaling x_scaling, y_scaling;
  Loss loss = Loss::kMse;  // under cross-entropy the network puts out logits

  at::Device device() const { return stack.layers[0].directions[0].weight.device(); }
  std::vector<at::Tensor> parameters() const;

  // From scaled input, in which NaN counts as the centre, to scaled output.
  at::Tensor forward(const at::Tensor& x) const;

  // How many samples of sizes (time, channel, grid...) to take through all layers together.
  Index samples_at_once(at::IntArrayRef sample) const;
};

// Fills `out`, (samples, horizon, channel, grid...), by sliding each forecast into the input
// window. Cells where `never_seen`, (channel, grid...), is true come out as NaN.
void forecast(const Network& network, const at::Tensor& x, const at::Tensor& never_seen,
              const at::Tensor& out, const Poll& poll);

}  // namespace torchmem::train
