#include "libtorch/convlstm/node.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "libtorch/convlstm/generic/unfused.h"
#include "libtorch/memory/checkpoint/recorder.h"

namespace torchmem::convlstm {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The node's tensors: its inputs, in the order of flatten(), and then what else it saves.
enum Slot : std::uint8_t { kX, kH, kC, kWeight, kBias, kPeephole, kInputs, kY = kInputs, kKept };

LayerInputs unflatten(const variable_list& list) {
  return {list[kX], list[kH], list[kC], {list[kWeight], list[kBias], list[kPeephole]}};
}

// Autograd takes no undefined inputs, so the node gets only the defined ones.
variable_list defined_only(variable_list list) {
  list.erase(std::remove_if(list.begin(), list.end(), [](const auto& t) { return !t.defined(); }),
             list.end());
  return list;
}

struct SavedPlan : torch::CustomClassHolder {
  SavedPlan(Plan saved, const std::shared_ptr<PreparedWeights>& weights)
      : plan(std::move(saved)), prepared(weights) {}
  Plan plan;
  std::weak_ptr<PreparedWeights> prepared;
};

// Gradients that carry a graph of their own, for create_graph = TRUE.
variable_list differentiable_gradients(const LayerShape& shape, variable_list inputs,
                                       const variable_list& upstream,
                                       const std::array<bool, kInputs>& wanted) {
  // Through aliases, so that each is a partial derivative even if one input was made from another.
  variable_list leaves;
  for (int i = 0; i < kInputs; ++i) {
    if (wanted[i]) leaves.push_back(inputs[i] = inputs[i].alias());
  }
  const LayerOutputs out = generic::run_unfused(shape, unflatten(inputs));
  const variable_list all{out.y, out.h, out.c};
  variable_list outputs;
  variable_list seeds;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!upstream[i].defined() || !all[i].requires_grad()) continue;
    outputs.push_back(all[i]);
    seeds.push_back(upstream[i]);
  }
  variable_list gradients(kInputs);
  if (outputs.empty()) return gradients;
  const variable_list found = torch::autograd::grad(outputs, leaves, seeds, true, true, true);
  for (int i = 0, next = 0; i < kInputs; ++i) {
    if (wanted[i]) gradients[i] = found[next++];
  }
  return gradients;
}

}  // namespace

struct ConvLstm : torch::autograd::Function<ConvLstm> {
  static variable_list forward(AutogradContext* ctx, at::TensorList /*defined*/,
                               const SavedPlan* how, const LayerInputs* inputs) {
    const auto compute = [plan = how->plan, prepared = how->prepared](const variable_list& in) {
      const auto [out, kept] = run_forward(plan, unflatten(in), prepared.lock().get());
      return variable_list{out.y, out.h, out.c, kept};
    };
    variable_list saved = flatten(*inputs);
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
    std::array<bool, kInputs> wanted{};
    for (int i = 0, edge = 0; i < kInputs; ++i) {
      wanted[i] = saved[i].defined() && ctx->needs_input_grad(edge++);
    }

    const variable_list gradients =
        c10::GradMode::is_enabled()
            ? differentiable_gradients(how.plan.shape, saved, upstream, wanted)
            : flatten(run_backward(how.plan, unflatten(saved), saved[kY], saved[kKept],
                                   {upstream[0], upstream[1], upstream[2]},
                                   {wanted[kX], wanted[kH], wanted[kC],
                                    wanted[kWeight] || wanted[kBias] || wanted[kPeephole]},
                                   how.prepared.lock().get()));
    variable_list result;
    for (int i = 0; i < kInputs; ++i) {
      if (saved[i].defined()) result.push_back(wanted[i] ? gradients[i] : at::Tensor());
    }
    result.resize(result.size() + 2);  // for `how` and `inputs`
    return result;
  }
};

bool needs_gradients(const LayerInputs& inputs) {
  const variable_list all = defined_only(flatten(inputs));
  return c10::GradMode::is_enabled() &&
         std::any_of(all.begin(), all.end(), [](const auto& t) { return t.requires_grad(); });
}

LayerOutputs apply_layer(const Plan& plan, const LayerInputs& inputs,
                         const std::shared_ptr<PreparedWeights>& prepared) {
  const variable_list defined = defined_only(flatten(inputs));
  // Forward-mode tangents ride on tensor operations alone.
  if (std::any_of(defined.begin(), defined.end(),
                  [](const at::Tensor& input) { return input._fw_grad(0).defined(); })) {
    return generic::run_unfused(plan.shape, inputs);
  }
  if (!needs_gradients(inputs)) return run_forward(plan, inputs, prepared.get()).outputs;
  const SavedPlan how(plan, prepared);
  const variable_list out = ConvLstm::apply(at::TensorList(defined), &how, &inputs);
  return {out[0], out[1], out[2]};
}

}  // namespace torchmem::convlstm
