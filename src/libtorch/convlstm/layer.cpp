#include "libtorch/convlstm/layer.h"

#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>

#include "core/borrowed_team.h"
#include "core/convlstm/cpu/select.h"
#include "core/convlstm/sequence.h"
#include "core/threads.h"
#include "libtorch/convlstm/generic/backend.h"
#include "libtorch/convlstm/generic/row_gates.h"
#include "libtorch/convlstm/gpu/select.h"
#include "libtorch/convlstm/tensor_host.h"
#include "libtorch/convlstm/views.h"
#include "libtorch/memory/memory.h"
#include "libtorch/memory/spill/operands.h"

namespace torchmem::convlstm {
namespace {

constexpr Leading kSeries = Leading::kSamplesAndSteps;
constexpr Leading kState = Leading::kSamples;

// Keeps autograd and autocast out of the current thread's tensor operations, and selects a device.
struct PlainTensorOps {
  explicit PlainTensorOps(at::Device device) : on_device(device) {}
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
  c10::DeviceGuard on_device;
};

InputViews views_of(const LayerInputs& in) {
  const Parameters& p = in.parameters;
  return {view_of(in.x, kSeries),
          view_of(in.h, kState),
          view_of(in.c, kState),
          {view_of(p.weight, Leading::kNone), view_of(p.bias, Leading::kNone),
           view_of(p.peephole, Leading::kNone)}};
}

OutputViews views_of(const LayerOutputs& out) {
  return {view_of(out.y, kSeries), view_of(out.h, kState), view_of(out.c, kState)};
}

// Returns how many the user wants.
int lend_threads() {
  [[maybe_unused]] static const bool has_team =
      borrow_team_of(reinterpret_cast<const void*>(&at::get_num_threads), at::get_num_threads);
  return kernel_threads(at::get_num_threads());
}

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const LayerInputs& inputs,
                                              const LayerSettings& settings, bool trains) {
  const at::Tensor& x = inputs.x;
  const auto with_gates = [&](generic::GateKernels gates) {
    return generic::make_backend(shape, type_of(x.scalar_type()), x.is_cpu(), std::move(gates));
  };
  if (settings.gates != nullptr) return with_gates(*settings.gates);
  if (x.is_cuda())
    return gpu::select_backend(shape, inputs, settings.options, trains, lend_threads());
  if (!x.is_cpu() || inputs.parameters.weight.scalar_type() != at::kFloat) {
    return with_gates(generic::tensor_gates());
  }

  const int threads = lend_threads();
  const cpu::Resources resources{threads, true, type_of(x.scalar_type())};
  const InputViews views = views_of(inputs);
  const Index allowed =
      cpu::allowed_amplification(shape, settings.options, resources,
                                 {views.x, views.h, views.parameters.weight, settings.x_is_output});
  const auto own = cpu::select_backend(shape, settings.options, resources, allowed);
  return own ? own
             : with_gates(generic::row_gates(cpu::find_kernels(settings.options.isa), threads));
}

}  // namespace

std::vector<at::Tensor> flatten(const LayerInputs& in) {
  return {in.x, in.h, in.c, in.parameters.weight, in.parameters.bias, in.parameters.peephole};
}

at::ScalarType state_dtype(at::ScalarType dtype) { return at::toOpMathType(dtype); }

at::ScalarType weight_dtype(at::ScalarType dtype, at::Device device,
                            const LayerSettings& settings) {
  const bool cpu_kernels = device.is_cpu() && settings.gates == nullptr &&
                           settings.options.convolution != Convolution::kAten;
  return cpu_kernels ? state_dtype(dtype) : dtype;
}

LayerInputs conform(const LayerInputs& inputs, at::ScalarType dtype, at::ScalarType for_weight) {
  const auto as = [](const at::Tensor& tensor, at::ScalarType wanted, Leading leading) {
    return tensor.defined() ? with_dense_frames(tensor.to(wanted), leading) : tensor;
  };
  const at::ScalarType state = state_dtype(dtype);
  const Parameters& p = inputs.parameters;
  return {as(inputs.x, dtype, kSeries),
          as(inputs.h, dtype, kState),
          as(inputs.c, state, kState),
          {as(p.weight, for_weight, Leading::kNone), as(p.bias, state, Leading::kNone),
           as(p.peephole, state, Leading::kNone)}};
}

Plan plan_layer(const LayerShape& shape, const LayerInputs& inputs, const LayerSettings& settings,
                bool needs_gradients) {
  // Choosing reads the inputs, and on a card may run a trial, which is no part of the model.
  const memory::Operands operands("plan", flatten(inputs));
  const auto backend = select_backend(shape, inputs, settings, needs_gradients);
  if (!needs_gradients) return inference_plan(shape, backend);
  const Memory mode = settings.options.memory;
  const Index room = mode == Memory::kAuto
                         ? memory::headroom(inputs.x.device(), headroom_to_store(shape, *backend))
                         : 0;
  return training_plan(shape, backend, mode, room);
}

ForwardResult run_forward(const Plan& plan, const LayerInputs& inputs, PreparedWeights* prepared) {
  memory::Operands operands("forward", flatten(inputs));
  const PlainTensorOps guard(inputs.x.device());
  TensorHost host(inputs.parameters.weight, prepared);
  const LayerShape& shape = plan.shape;
  const at::ScalarType dtype = inputs.x.scalar_type();
  const std::vector<Index> state = shape.with_grid({shape.batch, shape.hidden});

  ForwardResult result{
      {host.empty(shape.with_grid({shape.batch, shape.steps, shape.hidden}), dtype),
       host.empty(state, dtype), host.empty(state, state_dtype(dtype))},
      {}};
  if (plan.kept_size() > 0) {
    result.kept = host.empty({shape.batch, plan.kept_size()}, state_dtype(dtype));
  }
  run_forward(plan, views_of(inputs), views_of(result.outputs), view_of(result.kept, kState), host);
  const LayerOutputs& out = result.outputs;
  operands.note_results(std::array{out.y, out.h, out.c, result.kept});
  return result;
}

LayerInputs run_backward(const Plan& plan, const LayerInputs& inputs, const at::Tensor& y,
                         const at::Tensor& kept, const LayerOutputs& upstream,
                         const WantedGradients& wanted, PreparedWeights* prepared) {
  std::vector<at::Tensor> read = flatten(inputs);
  read.insert(read.end(), {y, kept, upstream.y, upstream.h, upstream.c});
  memory::Operands operands("backward", read);
  const PlainTensorOps guard(inputs.x.device());
  TensorHost host(inputs.parameters.weight, prepared);
  const at::ScalarType dtype = inputs.x.scalar_type();
  at::internal::lazy_init_num_threads();  // R torch runs backward on threads of its own
  const at::ScalarType state = state_dtype(dtype);
  const auto like = [&](const at::Tensor& input, bool is_wanted, at::ScalarType as) {
    return is_wanted && input.defined() ? host.empty(input.sizes(), as) : at::Tensor();
  };

  const LayerOutputs dense{with_dense_frames(upstream.y, kSeries),
                           with_dense_frames(upstream.h, kState),
                           with_dense_frames(upstream.c, kState)};
  const Parameters& p = inputs.parameters;
  LayerInputs gradients{
      like(inputs.x, wanted.x, dtype),
      like(inputs.h, wanted.h, dtype),
      like(inputs.c, wanted.c, state),
      {like(p.weight, wanted.parameters, state), like(p.bias, wanted.parameters, state),
       like(p.peephole, wanted.parameters, state)}};
  // Saved-tensor hooks may give a tensor back with other strides.
  const LayerInputs saved = conform(inputs, dtype, p.weight.scalar_type());
  const at::Tensor outputs = with_dense_frames(y, kSeries);
  run_backward(plan, views_of(saved), view_of(outputs, kSeries), view_of(kept, kState),
               views_of(dense), views_of(gradients), host);
  operands.note_results(flatten(gradients));
  return gradients;
}

}  // namespace torchmem::convlstm
