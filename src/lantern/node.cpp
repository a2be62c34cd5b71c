#include "lantern/node.h"

#include <cstring>

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/op/unfused.h"
#include "lantern/function.h"
#include "lantern/spares.h"

namespace torchmem::lantern {
namespace {

namespace c {

const Function<void(void* context, void* variables)> save(
    "_lantern_AutogradContext_save_for_backward");
const Function<void*(void* context)> saved("_lantern_AutogradContext_get_saved_variables");

}  // namespace c

// What the node saves after its inputs.
enum Saved : std::uint8_t { kY = op::kInputs, kKept, kSettings };

// R torch deletes a lambda's custom pointer as an object of its own, so ours is null. All that
// backward needs is in saved tensors instead, and autograd decides how long they live.
Tensor as_tensor(const Settings& settings, Index stamp) {
  const convlstm::LayerShape& shape = settings.shape;
  const auto& builds = kernels::supported_kernels();
  const auto* build = &convlstm::cpu::find_kernels(settings.options.isa);
  Sizes numbers{stamp,
                settings.threads,
                settings.allowed_amplification,
                static_cast<Index>(settings.options.memory),
                static_cast<Index>(settings.options.convolution),
                static_cast<Index>(settings.options.gpu),
                std::find(builds.begin(), builds.end(), build) - builds.begin(),
                shape.cell.kind,
                shape.cell.activation,
                shape.cell.gate_activation,
                shape.masks_h ? 1 : 0,
                shape.batch,
                shape.steps,
                shape.inputs,
                shape.hidden,
                static_cast<Index>(shape.axes.size())};
  for (const convlstm::Axis& axis : shape.axes) {
    numbers.insert(numbers.end(), {axis.size, axis.kernel, axis.dilation, axis.circular ? 1 : 0});
  }
  numbers.insert(numbers.end(), shape.lengths.begin(), shape.lengths.end());

  const std::size_t bytes = numbers.size() * sizeof(Index);
  Tensor tensor = new_floats({static_cast<Index>(bytes / sizeof(float))});
  std::memcpy(tensor.data(), numbers.data(), bytes);
  return tensor;
}

// With the stamp that the tape had.
std::pair<Settings, Index> as_settings(const Tensor& tensor) {
  const auto* next = reinterpret_cast<const Index*>(tensor.data());
  const auto* end = reinterpret_cast<const Index*>(tensor.data() + tensor.size(0));
  const auto read = [&] { return *next++; };
  const Index stamp = read();
  Settings settings;
  settings.threads = static_cast<int>(read());
  settings.allowed_amplification = read();
  settings.options.memory = static_cast<convlstm::Memory>(read());
  settings.options.convolution = static_cast<convlstm::Convolution>(read());
  settings.options.gpu = static_cast<convlstm::GpuPath>(read());
  settings.options.isa = kernels::supported_kernels().at(read())->isa;
  const auto read_int = [&] { return static_cast<int>(read()); };
  const convlstm::CellSpec cell{read_int(), read_int(), read_int()};
  const bool masks_h = read() != 0;
  settings.shape = {read(), read(), read(), read(), {}, {}, cell, masks_h};
  settings.shape.axes.resize(read());
  for (convlstm::Axis& axis : settings.shape.axes) axis = {read(), read(), read(), read() != 0};
  settings.shape.lengths.assign(next, end);
  return {settings, stamp};
}

// The node's outputs are h, c and perhaps y.
Tensors flatten(const Outputs& outputs, bool with_y) {
  return with_y ? Tensors{outputs.h, outputs.c, outputs.y} : Tensors{outputs.h, outputs.c};
}

Outputs unflatten(const Tensors& list) {
  return {list.size() > 2 ? list[2] : Tensor(), list.at(0), list.at(1)};
}

// Forward has already run by the time that lantern asks for it, on the same thread.
struct Finished {
  Tensors outputs, saved;
};
thread_local const Finished* finished = nullptr;

Tensors forward(void* context, const Tensors& /*inputs*/) {
  c::save(context, as_variables(finished->saved).get());
  return finished->outputs;
}

Tensors backward(void* context, const Tensors& upstream) {
  // This fails if a tensor has been changed in place, or the graph has been freed.
  const Tensors saved = as_tensors(adopt_variables(c::saved(context)));
  Inputs inputs;
  std::copy_n(saved.begin(), op::kInputs, inputs.begin());
  const auto [settings, stamp] = as_settings(saved[kSettings]);
  const Outputs seeds = unflatten(upstream);
  const op::Wanted wanted = op::requiring_gradients(inputs);
  if (op::Adapter<Tensor>::is_grad_enabled()) {
    return op::where_defined(inputs,
                             op::differentiable_gradients(settings.shape, inputs, seeds, wanted));
  }
  const convlstm::Plan plan = replan_layer(inputs, settings);
  TensorHost host(inputs[op::kWeight]);
  // A retained graph whose tape has been lent out gets the same bits by running forward again.
  const Tensor tape =
      stamp_of(saved[kKept]) == stamp ? saved[kKept] : op::run_forward(plan, inputs, host).kept;
  const Inputs gradients = op::run_backward(plan, inputs, saved[kY], tape, seeds, wanted, host);
  give_back_tape(tape);
  return op::where_defined(inputs, gradients);
}

}  // namespace

std::optional<Outputs> apply_layer(const Inputs& inputs, const Settings& asked, Place place) {
  const Settings settings = with_accuracy(asked, inputs, place.x_is_bounded);
  const bool records = op::needs_gradients(inputs);
  const auto planned = plan_layer(inputs, settings, records);
  if (!planned) return {};
  const convlstm::Plan& plan = *planned;
  TensorHost host(inputs[op::kWeight]);
  const op::ForwardResult<Tensor> result = op::run_forward(plan, inputs, host);
  Finished all{flatten(result.outputs, place.uses_y), {inputs.begin(), inputs.end()}};
  if (!records) return unflatten(all.outputs);

  all.saved.insert(all.saved.end(), {result.outputs.y, result.kept,
                                     as_tensor(as_planned(settings, plan), stamp_of(result.kept))});
  finished = &all;
  return unflatten(apply_function<forward, backward>(op::where_defined(inputs, inputs)));
}

}  // namespace torchmem::lantern
