#include "lantern/card.h"

#include "core/convlstm/cuda/choice.h"
#include "core/memory/process.h"
#include "lantern/counters/cuda.h"
#include "lantern/library.h"
#include "lantern/unfused.h"

namespace torchmem::lantern {
namespace {

namespace cuda = convlstm::cuda;
using Backend = std::shared_ptr<const convlstm::Backend>;

// R torch has no way to forbid TF32 to cuDNN, so its convolutions use it wherever the card has it.
cuda::Request request_for(const Inputs& inputs, const Settings& settings, bool trains) {
  const Tensor& weight = inputs[kWeight];
  const cuda::Call call{
      settings.options.memory, inputs[kBias].defined(), inputs[kH].defined(),
      inputs[kX].requires_grad(),
      weight.requires_grad() || inputs[kBias].requires_grad() || inputs[kPeephole].requires_grad()};
  return {settings.shape,
          weight.type().value_or(Type::kFloat32),
          weight.card().value_or(0),
          true,
          trains,
          inputs[kPeephole].defined(),
          call,
          settings.threads};
}

class HandleArena final : public cuda::Arena {
 public:
  HandleArena(const Tensor& like, const cuda::Request& request) : like_(like), request_(request) {}

  Index headroom(Index wanted) override { return card_headroom(request_.device, wanted); }

  void load(const cuda::Sample& s) override {
    inputs_ = {put(s.x, kX),           put(s.h, kH),       put(s.c, kC),
               put(s.weight, kWeight), put(s.bias, kBias), put(s.peephole, kPeephole)};
    upstream_ = {put(s.dy, kH), put(s.dh, kH), put(s.dc, kC)};
  }

  cuda::Results results(const convlstm::Plan& plan) override {
    const Tensors found = compute(plan);
    cuda::Results all;
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!found[i].defined()) continue;
      const Tensor copy = new_cpu_floats(found[i].sizes());
      copy.copy_(found[i]);
      all.at(i).assign(copy.data(), copy.data() + copy.view(convlstm::Leading::kNone).size);
    }
    return all;
  }

  void run_fused(const convlstm::Plan& plan) override { compute(plan); }

  // Torch's operations have gradients only through autograd, and a pass that is started from here
  // could wait for R's thread for ever. So of their backward only the convolutions are timed.
  void run_established(const convlstm::Plan& plan) override {
    run_unfused(plan.shape, inputs_);
    if (request_.trains)
      run_backward_convolutions(plan.shape, inputs_[kWeight], request_.call.parameter_gradients);
  }

 private:
  // On the card, in the type of that kind of input.
  Tensor put(const cuda::Sample::Array& array, Input kind) const {
    if (array.sizes.empty()) return {};
    const auto count = static_cast<Index>(array.values.size());
    const Tensor values = new_cpu_floats({count});
    std::copy(array.values.begin(), array.values.end(), values.data());
    const Tensor once = like_.new_empty({count}, type_of(kind, request_.type));
    once.copy_(values);
    const Tensor repeated = once.new_empty({array.repeats(), count});
    repeated.copy_(once);
    return repeated.reshape(array.sizes);
  }

  Tensors compute(const convlstm::Plan& plan) const {
    const auto [out, kept] = run_forward(plan, inputs_);
    Tensors all{out.y, out.h, out.c};
    if (!request_.trains) return all;
    const cuda::Call& call = request_.call;
    const Inputs gradients =
        run_backward(plan, inputs_, out.y, kept, upstream_,
                     {call.input_gradient, true, true, call.parameter_gradients});
    all.insert(all.end(), gradients.begin(), gradients.end());
    return all;
  }

  const Tensor& like_;
  const cuda::Request& request_;
  Inputs inputs_;
  Outputs upstream_;
};

}  // namespace

Index card_headroom(int card, Index wanted) {
  memory::Pool* const pool = find_counted_card(memory::manager(), card);
  const memory::Usage usage = pool != nullptr ? pool->usage() : memory::Usage{};
  const Index cached = usage.reserved - usage.allocated - usage.split;
  return wanted <= cached ? wanted : std::min(wanted, cached + cuda::Device::at(card).free_bytes());
}

Backend choose_card_backend(const Inputs& inputs, const Settings& settings, bool trains) {
  const cuda::Request request = request_for(inputs, settings, trains);
  HandleArena arena(inputs[kWeight], request);
  try {
    return cuda::choose_backend(request, settings.options.gpu, arena);
  } catch (const Error& error) {
    // cuDNN's workspace, which nothing foretells, did not fit. The next call has another trial.
    const bool is_shortage = std::string(error.what()).find("out of memory") != std::string::npos;
    if (!is_shortage || settings.options.gpu == convlstm::GpuPath::kFused) throw;
    return nullptr;
  }
}

Backend chosen_card_backend(const Inputs& inputs, const Settings& settings) {
  Backend backend = cuda::tried_backend(request_for(inputs, settings, true), settings.options.gpu);
  if (!backend) throw Error("NVIDIA_TF32_OVERRIDE must not change between forward and backward.");
  return backend;
}

}  // namespace torchmem::lantern
