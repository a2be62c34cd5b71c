#include "lantern/layer.h"

#include "core/convlstm/cpu/select.h"
#include "lantern/card.h"

namespace torchmem::lantern {
namespace {

using convlstm::Memory;
using convlstm::Plan;

convlstm::cpu::Resources resources(const Inputs& inputs, const Settings& settings) {
  return {settings.threads, false, inputs[op::kX].type().value_or(Type::kFloat32)};
}

std::shared_ptr<const convlstm::Backend> cpu_backend(const Inputs& inputs,
                                                     const Settings& settings) {
  return convlstm::cpu::select_backend(settings.shape, settings.options,
                                       resources(inputs, settings), settings.allowed_amplification);
}

}  // namespace

Settings with_accuracy(Settings settings, const Inputs& inputs, bool x_is_bounded) {
  if (!inputs[op::kX].is_cpu()) return settings;
  const convlstm::InputViews views = op::views_of(inputs);
  settings.allowed_amplification = convlstm::cpu::allowed_amplification(
      settings.shape, settings.options, resources(inputs, settings),
      {views.x, views.h, views.parameters.weight, x_is_bounded, views.mask});
  return settings;
}

std::optional<Plan> plan_layer(const Inputs& inputs, const Settings& settings,
                               bool needs_gradients) {
  std::shared_ptr<const convlstm::Backend> backend;
  if (inputs[op::kX].card()) {
    backend = choose_card_backend(inputs, settings, needs_gradients);
  } else if (inputs[op::kX].is_cpu() &&
             settings.options.convolution != convlstm::Convolution::kAten) {
    backend = cpu_backend(inputs, settings);
  }
  if (!backend) return {};
  return plan_layer(settings.shape, backend, needs_gradients, settings.options.memory,
                    [&](Index wanted) { return TensorHost(inputs[op::kWeight]).headroom(wanted); });
}

Plan replan_layer(const Inputs& inputs, const Settings& planned) {
  const auto backend =
      inputs[op::kX].is_cpu() ? cpu_backend(inputs, planned) : chosen_card_backend(inputs, planned);
  return training_plan(planned.shape, backend, planned.options.memory, 0);
}

Settings as_planned(Settings settings, const Plan& plan) {
  settings.options.memory = plan.store ? Memory::kStore : Memory::kRecompute;
  return settings;
}

}  // namespace torchmem::lantern
