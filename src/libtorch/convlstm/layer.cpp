#include "libtorch/convlstm/layer.h"

#include <ATen/Parallel.h>

#include "core/borrowed_team.h"
#include "core/convlstm/cpu/select.h"
#include "core/threads.h"
#include "libtorch/convlstm/generic/backend.h"
#include "libtorch/convlstm/generic/row_gates.h"
#include "libtorch/convlstm/gpu/select.h"
#include "libtorch/memory/memory.h"
#include "libtorch/memory/spill/operands.h"

namespace torchmem::convlstm {
namespace {

// Returns how many the user wants.
int lend_threads() {
  [[maybe_unused]] static const bool has_team =
      borrow_team_of(reinterpret_cast<const void*>(&at::get_num_threads), at::get_num_threads);
  return kernel_threads(at::get_num_threads());
}

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const LayerInputs& inputs,
                                              const LayerSettings& settings, bool trains) {
  const at::Tensor& x = inputs[op::kX];
  const auto with_gates = [&](generic::GateKernels gates) {
    return generic::make_backend(shape, type_of(x.scalar_type()), x.is_cpu(), std::move(gates));
  };
  if (settings.gates != nullptr) return with_gates(*settings.gates);
  if (x.is_cuda())
    return gpu::select_backend(shape, inputs, settings.options, trains, lend_threads());
  if (!x.is_cpu() || inputs[op::kWeight].scalar_type() != at::kFloat) {
    return with_gates(generic::tensor_gates());
  }

  const int threads = lend_threads();
  const cpu::Resources resources{threads, true, type_of(x.scalar_type())};
  const InputViews views = op::views_of(inputs);
  const Index allowed = cpu::allowed_amplification(
      shape, settings.options, resources,
      {views.x, views.h, views.parameters.weight, settings.x_is_bounded, views.mask});
  const auto own = cpu::select_backend(shape, settings.options, resources, allowed);
  return own ? own
             : with_gates(generic::row_gates(cpu::find_kernels(settings.options.isa), threads));
}

}  // namespace

bool has_wide_weight(const at::Tensor& weight, const LayerSettings& settings) {
  return weight.is_cpu() && settings.gates == nullptr &&
         settings.options.convolution != Convolution::kAten;
}

Plan plan_layer(const LayerShape& shape, const LayerInputs& inputs, const LayerSettings& settings) {
  // Choosing reads the inputs, and on a card may run a trial, which is no part of the model.
  const memory::Operands operands("plan", inputs);
  const bool trains = op::needs_gradients(inputs);
  const at::Device device = inputs[op::kX].device();
  return plan_layer(shape, select_backend(shape, inputs, settings, trains), trains,
                    settings.options.memory,
                    [&](Index wanted) { return memory::headroom(device, wanted); });
}

op::ForwardResult<at::Tensor> run_forward(const Plan& plan, const LayerInputs& inputs,
                                          PreparedWeights* prepared) {
  memory::Operands operands("forward", inputs);
  TensorHost host(inputs[op::kWeight], prepared);
  op::ForwardResult<at::Tensor> result = op::run_forward(plan, inputs, host);
  const LayerOutputs& out = result.outputs;
  operands.note_results(std::array{out.y, out.h, out.c, result.kept});
  return result;
}

LayerInputs run_backward(const Plan& plan, const LayerInputs& inputs, const at::Tensor& y,
                         const at::Tensor& kept, const LayerOutputs& upstream,
                         const op::Wanted& wanted, PreparedWeights* prepared) {
  std::vector<at::Tensor> read(inputs.begin(), inputs.end());
  read.insert(read.end(), {y, kept, upstream.y, upstream.h, upstream.c});
  memory::Operands operands("backward", read);
  TensorHost host(inputs[op::kWeight], prepared);
  at::internal::lazy_init_num_threads();  // R torch runs backward on threads of its own
  // Saved-tensor hooks may give a tensor back with other strides.
  const Type type = plan.backend->type();
  const LayerInputs saved = op::conform(inputs, type, plan.backend->weight_type() != type);
  LayerInputs gradients = op::run_backward(plan, saved, with_dense_frames(y, op::kSeries), kept,
                                           upstream, wanted, host);
  operands.note_results(gradients);
  return gradients;
}

}  // namespace torchmem::convlstm
