// One direction of one layer on the core's kernels, below autograd.
#pragma once

#include <array>

#include "core/convlstm/plan.h"
#include "core/convlstm/wiring.h"
#include "lantern/tensor.h"

namespace torchmem::lantern {

// A layer's inputs, or their gradients. Only `x` and the weight must be defined.
enum Input : std::uint8_t { kX, kH, kC, kWeight, kBias, kPeephole, kInputs };
using Inputs = std::array<Tensor, kInputs>;

using Outputs = convlstm::LayerResult<Tensor>;

// What a layer is, besides its tensors.
struct Settings {
  convlstm::LayerShape shape;
  convlstm::Options options;
  int threads = 1;
  Index allowed_amplification = 0;  // on the CPU; with_accuracy() sets it
};

// That of an input of a layer which convolves in `type`.
Type type_of(Input input, Type type);

// Copies those inputs that the kernels cannot read as they are, and converts them to the weight's
// type or to autocast's. It is differentiable, and the functions below need it.
Inputs conform(const Inputs& inputs);

// `settings` with the rounding that the values of `inputs` allow. An `x` that is another layer's
// output is small, and only its ends are read.
Settings with_accuracy(Settings settings, const Inputs& inputs, bool x_is_output);

// There is no plan for a layer on a GPU that is to run on torch's own operations.
std::optional<convlstm::Plan> plan_layer(const Inputs& inputs, const Settings& settings,
                                         bool needs_gradients);

// `settings` with no choice left open, from which replan_layer() makes `plan` again.
Settings as_planned(Settings settings, const convlstm::Plan& plan);
convlstm::Plan replan_layer(const Inputs& inputs, const Settings& planned);

struct ForwardResult {
  Outputs outputs;
  Tensor kept;  // the tape or the checkpoints; undefined when backward needs neither
};

ForwardResult run_forward(const convlstm::Plan& plan, const Inputs& inputs);

using Wanted = std::array<bool, kInputs>;

// The gradients of those inputs that are wanted. Any of `upstream` may be undefined.
Inputs run_backward(const convlstm::Plan& plan, const Inputs& inputs, const Tensor& y,
                    const Tensor& kept, const Outputs& upstream, const Wanted& wanted);

}  // namespace torchmem::lantern
