// Picks the backend of one direction of one layer. All `inputs` have been through op::conform().
#pragma once

#include "core/convlstm/op/layer.h"
#include "lantern/adapter.h"

namespace torchmem::lantern {

// What a layer is, besides its tensors.
struct Settings {
  convlstm::LayerShape shape;
  convlstm::Options options;
  int threads = 1;
  Index allowed_amplification = 0;  // on the CPU; with_accuracy() sets it
};

// `settings` with the rounding that the values of `inputs` allow. winograd::Operands describes
// `x_is_bounded`.
Settings with_accuracy(Settings settings, const Inputs& inputs, bool x_is_bounded);

// There is no plan for a layer that is to run on torch's own operations.
std::optional<convlstm::Plan> plan_layer(const Inputs& inputs, const Settings& settings,
                                         bool needs_gradients);

// `settings` with no choice left open, from which replan_layer() makes `plan` again.
Settings as_planned(Settings settings, const convlstm::Plan& plan);
convlstm::Plan replan_layer(const Inputs& inputs, const Settings& planned);

}  // namespace torchmem::lantern
