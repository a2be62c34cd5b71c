// One direction of one layer over a whole sequence, as one autograd node made from C callbacks.
#pragma once

#include "lantern/layer.h"

namespace torchmem::lantern {

// Where a layer stands in its stack.
struct Place {
  bool x_is_bounded;
  // Lantern's node makes zeros for the gradient of every output that the loss leaves out. So a `y`
  // that nothing uses is no output of the node, and comes back undefined.
  bool uses_y;
};

// `inputs` have been through op::conform(). It gives nothing where plan_layer() has no plan.
std::optional<Outputs> apply_layer(const Inputs& inputs, const Settings& asked, Place place);

}  // namespace torchmem::lantern
