#include "libtorch/convlstm/node.h"

#include <torch/csrc/autograd/custom_function.h>

#include "core/convlstm/op/unfused.h"
#include "libtorch/memory/checkpoint/recorder.h"

namespace torchmem::convlstm {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// What the node saves after its inputs.
enum Saved : std::uint8_t { kY = op::kInputs, kKept };

LayerInputs leading_inputs(const variable_list& list) {
  LayerInputs inputs;
  std::copy_n(list.begin(), op::kInputs, inputs.begin());
  return inputs;
}

struct SavedPlan : torch::CustomClassHolder {
  SavedPlan(Plan saved, const std::shared_ptr<PreparedWeights>& weights)
      : plan(std::move(saved)), prepared(weights) {}
  Plan plan;
  std::weak_ptr<PreparedWeights> prepared;
};

}  // namespace

struct ConvLstm : torch::autograd::Function<ConvLstm> {
  static variable_list forward(AutogradContext* ctx, at::TensorList /*defined*/,
                               const SavedPlan* how, const LayerInputs* inputs) {
    const auto compute = [plan = how->plan, prepared = how->prepared](const variable_list& in) {
      const auto [out, kept] = run_forward(plan, leading_inputs(in), prepared.lock().get());
      return variable_list{out.y, out.h, out.c, kept};
    };
    variable_list saved(inputs->begin(), inputs->end());
    variable_list results = checkpoint::as_one_operation(compute, saved);
    saved.insert(saved.end(), {results.front(), results.back()});
    results.pop_back();
    ctx->save_for_backward(saved);
    ctx->saved_data["plan"] = at::IValue::make_capsule(c10::make_intrusive<SavedPlan>(*how));
    ctx->set_materialize_grads(false);
    return results;
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& upstream) {
    const variable_list saved = ctx->get_saved_variables();
    const auto& how = static_cast<SavedPlan&>(*ctx->saved_data["plan"].toCapsule());
    const LayerInputs inputs = leading_inputs(saved);
    op::Wanted wanted{};
    for (int i = 0, edge = 0; i < op::kInputs; ++i) {
      wanted[i] = inputs[i].defined() && ctx->needs_input_grad(edge++);
    }

    const LayerOutputs seeds{upstream[0], upstream[1], upstream[2]};
    LayerInputs gradients =
        c10::GradMode::is_enabled()
            ? op::differentiable_gradients(how.plan.shape, inputs, seeds, wanted)
            : run_backward(how.plan, inputs, saved[kY], saved[kKept], seeds, wanted,
                           how.prepared.lock().get());
    for (int i = 0; i < op::kInputs; ++i) {
      if (!wanted[i]) gradients[i].reset();
    }
    variable_list result = op::where_defined(inputs, gradients);
    result.resize(result.size() + 2);  // for `how` and `inputs`
    return result;
  }
};

LayerOutputs apply_layer(const Plan& plan, const LayerInputs& inputs,
                         const std::shared_ptr<PreparedWeights>& prepared) {
  const variable_list defined = op::where_defined(inputs, inputs);
  // Forward-mode tangents ride on tensor operations alone.
  if (std::any_of(defined.begin(), defined.end(),
                  [](const at::Tensor& input) { return input._fw_grad(0).defined(); })) {
    return op::run_unfused(plan.shape, inputs);
  }
  if (!op::needs_gradients(inputs)) return run_forward(plan, inputs, prepared.get()).outputs;
  const SavedPlan how(plan, prepared);
  const variable_list out = ConvLstm::apply(at::TensorList(defined), &how, &inputs);
  return {out[0], out[1], out[2]};
}

}  // namespace torchmem::convlstm
