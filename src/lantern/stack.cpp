#include "lantern/stack.h"

#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/op/stack.h"
#include "core/convlstm/op/unfused.h"
#include "lantern/node.h"

namespace torchmem::lantern {
namespace {

struct LayerRunner {
  const Stack& stack;

  Outputs operator()(const op::LayerCall<Tensor>& call) const {
    const Tensor& weight = call.inputs[op::kWeight];
    const Inputs inputs = op::conform(call.inputs, op::frame_type(weight), weight.is_cpu());
    const Settings settings{call.shape, stack.options, stack.threads};
    if (auto fused = apply_layer(inputs, settings, {call.x_is_bounded, call.uses_y})) return *fused;
    if (stack.options.memory == convlstm::Memory::kRecompute && op::needs_gradients(inputs)) {
      convlstm::cuda::leave_notice(convlstm::cuda::Topic::kNoRecomputation,
                                   "the fused kernels were not chosen for one of its layers");
    }
    return op::run_unfused(call.shape, inputs);
  }
};

}  // namespace

op::StackOutputs<Tensor> run_stack(const Stack& stack, const Tensor& x, std::vector<State> states,
                                   const Sizes& lengths) {
  return op::run_stack<Tensor>(stack, x, std::move(states), lengths, LayerRunner{stack});
}

State run_cell(const Stack& stack, const Tensor& x, const State& state) {
  return op::run_cell<Tensor>(stack, x, state, LayerRunner{stack});
}

}  // namespace torchmem::lantern
