#include "libtorch/convlstm/gpu/select.h"

#include <ATen/Context.h>

#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/op/card_trial.h"
#include "libtorch/convlstm/generic/backend.h"
#include "libtorch/convlstm/gpu/gates.h"

namespace torchmem::convlstm::gpu {
namespace {

std::shared_ptr<const Backend> established_backend(const LayerShape& shape, const at::Tensor& x) {
  return generic::make_backend(shape, type_of(x.scalar_type()), false, gates_for(x));
}

// Both paths are backends here, so a trial runs them through the same code.
class BackendArena final : public op::TensorArena<at::Tensor> {
 public:
  using TensorArena::TensorArena;

  void run_established(const Plan& plan) override {
    compute(
        {plan.shape, established_backend(plan.shape, inputs()[op::kX]), plan.store, plan.segment});
  }
};

}  // namespace

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const LayerInputs& inputs,
                                              const Options& options, bool trains, int threads) {
  const at::Tensor& x = inputs[op::kX];
  const cuda::Request request = op::card_request(
      shape, inputs, trains,
      {x.get_device(), at::globalContext().allowTF32CuDNN(), options.memory, threads});
  const GpuPath path = options.gpu;
  BackendArena arena(inputs[op::kWeight], request);
  try {
    if (auto fused = cuda::choose_backend(request, path, arena)) return fused;
  } catch (const c10::OutOfMemoryError&) {
    // cuDNN's workspace, which nothing foretells, did not fit. The next call has another trial.
    if (path == GpuPath::kFused) throw;
  }
  return established_backend(shape, x);
}

}  // namespace torchmem::convlstm::gpu
