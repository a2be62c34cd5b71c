// A ConvLSTM that turns a window of frames into the frames that follow. R/fit-network.R defines the
// same network in R torch, and the two change together.
#pragma once

#include <functional>

#include "libtorch/convlstm/stack.h"
#include "libtorch/train/samples.h"

namespace torchmem::train {

using convlstm::Index;

// Called between pieces of work. It may throw, to stop them.
using Poll = std::function<void()>;

enum class Loss : std::uint8_t { kMse, kMae, kCrossEntropy, kPinball };

// How a forecast becomes the next input: it is multiplied by `gain`, and `offset` is added.
struct Feedback {
  at::Tensor gain;    // (channel, 1, 1); undefined where later inputs are missing instead
  at::Tensor offset;  // (channel, height or 1, width or 1); NaN in cells that are always missing
};

struct Network {
  convlstm::Stack stack;
  // A linear map of each pixel of the last h, (outputs, hidden, 1, 1) and (outputs), or undefined.
  at::Tensor head_weight, head_bias;
  Loss loss = Loss::kMse;  // under cross-entropy the network puts out logits
  at::Tensor levels;       // of the quantiles, (level, 1, 1, 1); just 0.5 for a point forecast
  Index median = 0;        // the level that is fed back
  Index patch = 1;         // the side of the squares of pixels that are folded into channels
  bool residual = false;   // whether the head puts out the change from the last frame
  bool carries = false;    // whether a lead is one more step, or a new window from a zero state
  Feedback feedback;

  at::Device device() const { return stack.layers[0].directions[0].weight.device(); }
  std::vector<at::Tensor> parameters() const;

  // From now on the weights are put in the kernels' layouts once, and not at each lead of each
  // piece. Call it again whenever they change.
  void prepare_once() { stack.prepared = std::make_shared<convlstm::PreparedWeights>(); }

  // From gathered Inputs, in which NaN counts as the centre, to (sample, lead, level, channel,
  // height, width). Where `truth`, (sample, lead, channel, height, width), is defined and not NaN,
  // it is fed back in place of the forecast.
  at::Tensor roll_out(const at::Tensor& x, const std::vector<at::Tensor>& known, Index horizon,
                      const at::Tensor& truth, const Poll& poll) const;
};

// Fills `out`, which is on the CPU and shaped like the result of roll_out(), `piece` samples at a
// time.
void forecast(Network network, const Inputs& inputs, Index piece, const at::Tensor& out,
              const Poll& poll);

}  // namespace torchmem::train
