#include "libtorch/convlstm/gpu/select.h"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>

#include "core/convlstm/cuda/choice.h"
#include "libtorch/convlstm/generic/backend.h"
#include "libtorch/convlstm/gpu/gates.h"
#include "libtorch/convlstm/views.h"
#include "libtorch/memory/memory.h"

namespace torchmem::convlstm::gpu {
namespace {

std::shared_ptr<const Backend> established_backend(const LayerShape& shape, const at::Tensor& x) {
  return generic::make_backend(shape, type_of(x.scalar_type()), false, gates_for(x));
}

// Both paths are backends here, so a trial runs them through the same code.
class TensorArena final : public cuda::Arena {
 public:
  TensorArena(const at::Tensor& like, const cuda::Request& request)
      : like_(like), request_(request) {}

  Index headroom(Index wanted) override { return memory::headroom(like_.device(), wanted); }

  void load(const cuda::Sample& s) override {
    const at::ScalarType dtype = like_.scalar_type();
    const auto put = [&](const cuda::Sample::Array& array, at::ScalarType as) {
      if (array.sizes.empty()) return at::Tensor();
      const auto count = static_cast<Index>(array.values.size());
      return at::from_blob(const_cast<float*>(array.values.data()), {count}, at::kFloat)
          .to(like_.device(), as)
          .expand({array.repeats(), count})
          .contiguous()
          .view(array.sizes);
    };
    inputs_ = {put(s.x, dtype),
               put(s.h, dtype),
               put(s.c, at::kFloat),
               {put(s.weight, dtype), put(s.bias, at::kFloat), put(s.peephole, at::kFloat)}};
    upstream_ = {put(s.dy, dtype), put(s.dh, dtype), put(s.dc, at::kFloat)};
  }

  cuda::Results results(const Plan& plan) override {
    const std::vector<at::Tensor> found = compute(plan);
    cuda::Results all;
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!found[i].defined()) continue;
      all.at(i).resize(found[i].numel());
      at::from_blob(all[i].data(), found[i].sizes(), at::kFloat).copy_(found[i]);
    }
    return all;
  }

  void run_fused(const Plan& plan) override { compute(plan); }

  void run_established(const Plan& plan) override {
    compute({plan.shape, established_backend(plan.shape, like_), plan.store, plan.segment});
  }

 private:
  std::vector<at::Tensor> compute(const Plan& plan) const {
    const auto [out, kept] = run_forward(plan, inputs_, nullptr);
    if (!request_.trains) return {out.y, out.h, out.c};
    const cuda::Call& call = request_.call;
    const auto [dx, dh, dc, parameters] =
        run_backward(plan, inputs_, out.y, kept, upstream_,
                     {call.input_gradient, true, true, call.parameter_gradients}, nullptr);
    return {
        out.y, out.h, out.c, dx, dh, dc, parameters.weight, parameters.bias, parameters.peephole};
  }

  const at::Tensor& like_;
  const cuda::Request& request_;
  LayerInputs inputs_;
  LayerOutputs upstream_;
};

}  // namespace

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const LayerInputs& inputs,
                                              const Options& options, bool trains, int threads) {
  const at::Tensor& x = inputs.x;
  const Parameters& p = inputs.parameters;
  const auto learns = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.requires_grad();
  };
  const cuda::Call call{options.memory, p.bias.defined(), inputs.h.defined(), learns(x),
                        learns(p.weight) || learns(p.bias) || learns(p.peephole)};
  const cuda::Request request{
      shape,  type_of(x.scalar_type()), x.get_device(), at::globalContext().allowTF32CuDNN(),
      trains, p.peephole.defined(),     call,           threads};
  const GpuPath path = options.gpu;
  TensorArena arena(x, request);
  try {
    if (auto fused = cuda::choose_backend(request, path, arena)) return fused;
  } catch (const c10::OutOfMemoryError&) {
    // cuDNN's workspace, which nothing foretells, did not fit. The next call has another trial.
    if (path == GpuPath::kFused) throw;
  }
  return established_backend(shape, x);
}

}  // namespace torchmem::convlstm::gpu
