#include "libtorch/convlstm/gpu/select.h"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>

#include "core/convlstm/cuda/choice.h"
#include "libtorch/convlstm/generic/backend.h"
#include "libtorch/convlstm/gpu/gates.h"
#include "libtorch/convlstm/views.h"
#include "libtorch/memory/checkpoint/recorder.h"
#include "libtorch/memory/memory.h"

namespace torchmem::convlstm::gpu {
namespace {

std::shared_ptr<const Backend> established_backend(const LayerShape& shape, const at::Tensor& x) {
  return generic::make_backend(shape, type_of(x.scalar_type()), false, gates_for(x));
}

// Both paths are backends here, so a trial runs them through the same code.
class TensorArena final : public cuda::Arena {
 public:
  explicit TensorArena(const at::Tensor& like) : like_(like) {}

  Index headroom(Index wanted) override { return memory::headroom(like_.device(), wanted); }

  void load(const cuda::Sample& s) override {
    const at::ScalarType dtype = like_.scalar_type();
    const auto put = [&](const cuda::Sample::Array& array, at::ScalarType as) {
      if (array.sizes.empty()) return at::Tensor();
      return at::from_blob(const_cast<float*>(array.values.data()), array.sizes, at::kFloat)
          .to(like_.device(), as);
    };
    shape_ = s.shape;
    inputs_ = {put(s.x, dtype),
               put(s.h, dtype),
               put(s.c, at::kFloat),
               {put(s.weight, dtype), put(s.bias, at::kFloat), put(s.peephole, at::kFloat)}};
    upstream_ = {put(s.dy, dtype), put(s.dh, dtype), put(s.dc, at::kFloat)};
  }

  Results results(const std::shared_ptr<const Backend>& backend) override {
    Results all;
    for (const at::Tensor& result : compute(backend)) {
      if (!result.defined()) continue;
      std::vector<float>& values = all.emplace_back(result.numel());
      at::from_blob(values.data(), result.sizes(), at::kFloat).copy_(result);
    }
    return all;
  }

  void run(const std::shared_ptr<const Backend>& backend) override { compute(backend); }

 private:
  std::vector<at::Tensor> compute(const std::shared_ptr<const Backend>& fused) const {
    const auto backend = fused ? fused : established_backend(shape_, like_);
    const bool trains = upstream_.y.defined();
    const Plan plan = trains ? training_plan(shape_, backend, Memory::kStore, 0)
                             : inference_plan(shape_, backend);
    const auto [out, kept] = run_forward(plan, inputs_, nullptr);
    if (!trains) return {out.y, out.h, out.c};
    const auto [dx, dh, dc, parameters] =
        run_backward(plan, inputs_, out.y, kept, upstream_, {true, true, true, true}, nullptr);
    return {
        out.y, out.h, out.c, dx, dh, dc, parameters.weight, parameters.bias, parameters.peephole};
  }

  const at::Tensor& like_;
  LayerShape shape_;
  LayerInputs inputs_;
  LayerOutputs upstream_;
};

}  // namespace

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const LayerInputs& inputs,
                                              GpuPath path, bool trains) {
  const at::Tensor& x = inputs.x;
  const cuda::Request request{shape,          type_of(x.scalar_type()),
                              x.get_device(), at::globalContext().allowTF32CuDNN(),
                              trains,         inputs.parameters.peephole.defined()};
  TensorArena arena(x);
  try {
    // A trial is no part of the model, so it stays off a checkpoint's tape.
    const checkpoint::Pause pause;
    if (auto fused = cuda::choose_backend(request, path, arena)) return fused;
  } catch (const c10::OutOfMemoryError&) {
    // cuDNN's workspace, which nothing foretells, did not fit. The next call has another trial.
    if (path == GpuPath::kFused) throw;
  }
  return established_backend(shape, x);
}

}  // namespace torchmem::convlstm::gpu
