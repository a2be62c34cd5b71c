#include "core/convlstm/view_checks.h"

#include "core/error.h"

namespace torchmem::convlstm {
namespace {

enum class Need : std::uint8_t { kRequired, kOptional, kAbsent };

void check(const char* name, const View& view, Need need, Type type, Index samples, Index steps,
           Index size) {
  if (view.defined() ? need == Need::kAbsent : need == Need::kRequired) {
    throw InputError("A layer's ", name, view.defined() ? " must not" : " must", " be given here.");
  }
  if (!view.defined()) return;
  if (view.samples != samples || view.steps != steps || view.size != size || view.type != type) {
    throw InputError("A layer's ", name, " must have ", samples, " x ", steps, " x ", size,
                     " values of ", size_of(type), " bytes, not ", view.samples, " x ", view.steps,
                     " x ", view.size, " of ", size_of(view.type), ".");
  }
}

// `need` is that of the series. The state is optional unless `state_need` says otherwise.
void check_series_and_state(const Plan& plan, const char* name, const OutputViews& views,
                            Index channels, Need need, Need state_need = Need::kOptional) {
  const LayerShape& shape = plan.shape;
  const Type type = plan.backend->type();
  check(name, views.y, need, type, shape.batch, shape.steps, channels * shape.pixels());
  check("h", views.h, state_need, type, shape.batch, 1, shape.state_size());
  check("c", views.c, state_need, state_type(type), shape.batch, 1, shape.state_size());
}

// `needs` are for the weight, the bias and the peepholes.
void check_parameters(const Plan& plan, const ParameterViews& views, Type weight_type,
                      const Need (&needs)[3]) {
  const LayerShape& shape = plan.shape;
  const Type type = state_type(weight_type);
  const Index gates = kernels::kColumns * shape.hidden;
  check("weight", views.weight, needs[0], weight_type, 1, 1, shape.weight_size());
  check("bias", views.bias, needs[1], type, 1, 1, gates);
  check("peephole", views.peephole, needs[2], type, 1, 1, kernels::kPeepholes * shape.hidden);
}

void check_inputs(const Plan& plan, const InputViews& inputs, const View& kept) {
  const Type type = plan.backend->type();
  check_series_and_state(plan, "x", {inputs.x, inputs.h, inputs.c}, plan.shape.inputs,
                         Need::kRequired);
  check_parameters(plan, inputs.parameters, plan.backend->weight_type(),
                   {Need::kRequired, Need::kOptional,
                    plan.shape.traits().has_peepholes ? Need::kOptional : Need::kAbsent});
  check("mask", inputs.mask, plan.shape.masks_h ? Need::kRequired : Need::kAbsent, type,
        plan.shape.batch, 1, plan.shape.state_size());
  if (plan.kept_size() > 0) {
    check("tape", kept, Need::kRequired, state_type(type), plan.shape.batch, 1, plan.kept_size());
  }
}

}  // namespace

void check_lengths(const LayerShape& shape) {
  const std::vector<Index>& lengths = shape.lengths;
  if (lengths.empty()) return;
  if (static_cast<Index>(lengths.size()) != shape.batch || lengths.front() > shape.steps ||
      lengths.back() < 1 || !std::is_sorted(lengths.rbegin(), lengths.rend())) {
    throw InputError("A layer needs ", shape.batch, " lengths from 1 to ", shape.steps,
                     ", longest first.");
  }
}

void check_forward(const Plan& plan, const InputViews& inputs, const OutputViews& outputs,
                   const View& kept) {
  check_inputs(plan, inputs, kept);
  check_series_and_state(plan, "y", outputs, plan.shape.hidden, Need::kRequired, Need::kRequired);
}

void check_backward(const Plan& plan, const InputViews& inputs, const View& y, const View& kept,
                    const OutputViews& upstream, const InputViews& gradients) {
  check_inputs(plan, inputs, kept);
  check_series_and_state(plan, "y", {y, {}, {}}, plan.shape.hidden, Need::kRequired);
  check_series_and_state(plan, "dy", upstream, plan.shape.hidden, Need::kOptional);
  check_series_and_state(plan, "dx", {gradients.x, gradients.h, gradients.c}, plan.shape.inputs,
                         Need::kOptional);
  const ParameterViews& wanted = gradients.parameters;
  check_parameters(
      plan, wanted, state_type(plan.backend->type()),
      {wanted.bias.defined() || wanted.peephole.defined() ? Need::kRequired : Need::kOptional,
       Need::kOptional, inputs.parameters.peephole.defined() ? Need::kOptional : Need::kAbsent});
}

}  // namespace torchmem::convlstm
