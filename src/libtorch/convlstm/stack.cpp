#include "libtorch/convlstm/stack.h"

#include <ATen/TracerMode.h>

#include "core/convlstm/op/stack.h"
#include "libtorch/convlstm/node.h"

namespace torchmem::convlstm {
namespace {

struct LayerRunner {
  const Stack& stack;
  std::vector<std::string>& backends;

  LayerOutputs operator()(const op::LayerCall<at::Tensor>& call) const {
    if (at::tracer::impl::is_dispatch_enabled()) {
      throw InputError(
          "The fused ConvLSTM cannot be traced: a trace would record none of its work.");
    }
    const at::Tensor& weight = call.inputs[op::kWeight];
    const LayerSettings settings{stack.options, stack.gates, call.x_is_bounded};
    const LayerInputs inputs =
        op::conform(call.inputs, op::frame_type(weight), has_wide_weight(weight, settings));
    const Plan plan = plan_layer(call.shape, inputs, settings);
    if (backends.size() == call.layer) backends.emplace_back(plan.backend->name());
    // A converted weight is a new tensor at each call, so there is nothing to keep for it.
    const bool is_lasting = call.has_own_weight && inputs[op::kWeight].is_same(weight);
    return apply_layer(plan, inputs, is_lasting ? stack.prepared : nullptr);
  }
};

}  // namespace

StackOutputs run_stack(const Stack& stack, const at::Tensor& x, std::vector<State> states,
                       const Sizes& lengths) {
  std::vector<std::string> backends;
  auto outputs =
      op::run_stack<at::Tensor>(stack, x, std::move(states), lengths, LayerRunner{stack, backends});
  return {std::move(outputs), std::move(backends)};
}

State run_cell(const Stack& stack, const at::Tensor& x, const State& state) {
  std::vector<std::string> backends;
  return op::run_cell<at::Tensor>(stack, x, state, LayerRunner{stack, backends});
}

}  // namespace torchmem::convlstm
