#include "lantern/layer.h"

#include <numeric>

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/sequence.h"
#include "core/huge_pages.h"
#include "core/memory/system.h"
#include "lantern/card.h"
#include "lantern/tapes.h"

namespace torchmem::lantern {
namespace {

using convlstm::LayerShape;
using convlstm::Leading;
using convlstm::Memory;
using convlstm::Plan;

constexpr Leading kSeries = Leading::kSamplesAndSteps;
constexpr Leading kState = Leading::kSamples;
constexpr Leading kWhole = Leading::kNone;
constexpr std::array<Leading, kInputs> kLeading{kSeries, kState, kState, kWhole, kWhole, kWhole};

// Lends the core torch's allocator, so that its workspaces are counted like any tensor.
class TensorHost : public convlstm::Host {
 public:
  explicit TensorHost(Tensor like) : like_(std::move(like)) {}

  Tensor empty(const Sizes& sizes, Type type) const {
    Tensor tensor = like_.new_empty(sizes, type);
    if (like_.is_cpu()) {
      advise_if_mapped(tensor.data(), std::accumulate(sizes.begin(), sizes.end(), size_of(type),
                                                      std::multiplies<>()));
    }
    return tensor;
  }

  convlstm::Block allocate(Type type, Index count) override {
    const auto tensor = std::make_shared<Tensor>(empty(
        {convlstm::ceil_div(count * size_of(type), size_of(Type::kFloat32))}, Type::kFloat32));
    return {tensor, tensor->view(kWhole).base};
  }

  Index headroom(Index wanted) override {
    if (const std::optional<int> card = like_.card()) return card_headroom(*card, wanted);
    // Asking the system takes as long as a small layer does.
    constexpr Index kAlwaysThere = 16 * memory::kMiB;
    if (wanted <= kAlwaysThere) return wanted;
    const auto [free, total] = memory::system_memory();
    return free == memory::kUnknown ? wanted : std::min(wanted, free);
  }

 private:
  Tensor like_;
};

convlstm::InputViews views_of(const Inputs& inputs) {
  const auto view = [&](Input i) { return inputs[i].view(kLeading[i]); };
  return {view(kX), view(kH), view(kC), {view(kWeight), view(kBias), view(kPeephole)}};
}

convlstm::OutputViews views_of(const Outputs& outputs) {
  return {outputs.y.view(kSeries), outputs.h.view(kState), outputs.c.view(kState)};
}

convlstm::cpu::Resources resources(const Inputs& inputs, const Settings& settings) {
  return {settings.threads, false, inputs[kX].type().value_or(Type::kFloat32)};
}

std::shared_ptr<const convlstm::Backend> cpu_backend(const Inputs& inputs,
                                                     const Settings& settings) {
  return convlstm::cpu::select_backend(settings.shape, settings.options,
                                       resources(inputs, settings), settings.allowed_amplification);
}

convlstm::View kept_view(const Plan& plan, const Tensor& tape) {
  if (!tape.defined()) return {};
  const Index batch = plan.shape.batch;
  return tape.narrow(0, 0, batch * plan.kept_size())
      .reshape({batch, plan.kept_size()})
      .view(kState);
}

}  // namespace

Type type_of(Input input, Type type) {
  return input == kX || input == kH || input == kWeight ? type : Type::kFloat32;
}

Inputs conform(const Inputs& inputs) {
  const Tensor& weight = inputs[kWeight];
  const Type type = autocast_type(weight).value_or(weight.type().value_or(Type::kFloat32));
  Inputs dense;
  for (int i = 0; i < kInputs; ++i) {
    // The CPU's kernels compute in float32.
    const bool stays_wide = i == kWeight && weight.is_cpu();
    const Type wanted = stays_wide ? Type::kFloat32 : type_of(static_cast<Input>(i), type);
    dense[i] = inputs[i].to(wanted).with_dense_frames(kLeading[i]);
  }
  return dense;
}

Settings with_accuracy(Settings settings, const Inputs& inputs, bool x_is_output) {
  if (!inputs[kX].is_cpu()) return settings;
  const convlstm::InputViews views = views_of(inputs);
  settings.allowed_amplification = convlstm::cpu::allowed_amplification(
      settings.shape, settings.options, resources(inputs, settings),
      {views.x, views.h, views.parameters.weight, x_is_output});
  return settings;
}

std::optional<Plan> plan_layer(const Inputs& inputs, const Settings& settings,
                               bool needs_gradients) {
  const LayerShape& shape = settings.shape;
  const auto backend = inputs[kX].is_cpu() ? cpu_backend(inputs, settings)
                                           : choose_card_backend(inputs, settings, needs_gradients);
  if (!backend) return {};
  if (!needs_gradients) return inference_plan(shape, backend);
  const Memory memory = settings.options.memory;
  const Index room = memory == Memory::kAuto
                         ? TensorHost(inputs[kWeight]).headroom(headroom_to_store(shape, *backend))
                         : 0;
  return training_plan(shape, backend, memory, room);
}

Plan replan_layer(const Inputs& inputs, const Settings& planned) {
  const auto backend =
      inputs[kX].is_cpu() ? cpu_backend(inputs, planned) : chosen_card_backend(inputs, planned);
  return training_plan(planned.shape, backend, planned.options.memory, 0);
}

Settings as_planned(Settings settings, const Plan& plan) {
  settings.options.memory = plan.store ? Memory::kStore : Memory::kRecompute;
  return settings;
}

ForwardResult run_forward(const Plan& plan, const Inputs& inputs) {
  TensorHost host(inputs[kWeight]);
  const LayerShape& shape = plan.shape;
  const Sizes state = shape.with_grid({shape.batch, shape.hidden});
  const Type type = plan.backend->type();
  ForwardResult result{{host.empty(shape.with_grid({shape.batch, shape.steps, shape.hidden}), type),
                        host.empty(state, type), host.empty(state, Type::kFloat32)},
                       {}};
  if (plan.kept_size() > 0)
    result.kept = take_tape(inputs[kWeight], shape.batch * plan.kept_size());
  run_forward(plan, views_of(inputs), views_of(result.outputs), kept_view(plan, result.kept), host);
  return result;
}

Inputs run_backward(const Plan& plan, const Inputs& inputs, const Tensor& y, const Tensor& kept,
                    const Outputs& upstream, const Wanted& wanted) {
  TensorHost host(inputs[kWeight]);
  // The core gives the parameters' gradients together.
  const bool learns = wanted[kWeight] || wanted[kBias] || wanted[kPeephole];
  Inputs gradients;
  for (int i = 0; i < kInputs; ++i) {
    if (!inputs[i].defined() || !(i < kWeight ? wanted[i] : learns)) continue;
    gradients[i] = host.empty(inputs[i].sizes(), i < kC ? plan.backend->type() : Type::kFloat32);
  }
  const Outputs dense{upstream.y.with_dense_frames(kSeries), upstream.h.with_dense_frames(kState),
                      upstream.c.with_dense_frames(kState)};
  run_backward(plan, views_of(inputs), y.view(kSeries), kept_view(plan, kept), views_of(dense),
               views_of(gradients), host);
  return gradients;
}

}  // namespace torchmem::lantern
