// The trial that picks a layer's path on a GPU, on tensors.
#pragma once

#include "core/convlstm/cuda/trial.h"
#include "core/convlstm/op/layer.h"

namespace torchmem::convlstm::op {

struct CardSettings {
  int device;
  bool allows_tf32;
  Memory memory;
  int threads;  // for the trial's reference
};

// `inputs` have been through conform().
template <class Tensor>
cuda::Request card_request(const LayerShape& shape, const Inputs<Tensor>& inputs, bool trains,
                           const CardSettings& settings) {
  const Wanted wanted = requiring_gradients(inputs);
  const cuda::Call call{settings.memory, inputs[kBias].defined(), inputs[kH].defined(), wanted[kX],
                        wants_parameters(wanted)};
  return {shape,
          Adapter<Tensor>::type(inputs[kX]),
          settings.device,
          settings.allows_tf32,
          trains,
          inputs[kPeephole].defined(),
          call,
          settings.threads};
}

// An adapter adds its established path.
template <class Tensor>
class TensorArena : public cuda::Arena {
 public:
  TensorArena(const Tensor& weight, const cuda::Request& request)
      : weight_(weight), request_(request) {}

  Index headroom(Index wanted) override { return Host(weight_).headroom(wanted); }

  void load(const cuda::Sample& s) override {
    inputs_ = {put(s.x, kX),           put(s.h, kH),       put(s.c, kC),
               put(s.weight, kWeight), put(s.bias, kBias), put(s.peephole, kPeephole),
               put(s.mask, kMask)};
    upstream_ = {put(s.dy, kH), put(s.dh, kH), put(s.dc, kC)};
  }

  cuda::Results results(const Plan& plan) override {
    const std::vector<Tensor> found = compute(plan);
    cuda::Results all;
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!found[i].defined()) continue;
      const Tensor copy = Torch::new_floats(Torch::sizes(found[i]));
      copy.copy_(found[i]);
      const View values = Torch::view(copy, kWhole);
      all.at(i).assign(values.frame(), values.frame() + values.size);
    }
    return all;
  }

  void run_fused(const Plan& plan) override { compute(plan); }

 protected:
  const Inputs<Tensor>& inputs() const { return inputs_; }
  const cuda::Request& request() const { return request_; }

  // The outputs, and then the gradients if the request trains.
  std::vector<Tensor> compute(const Plan& plan) const {
    Host host(inputs_[kWeight]);
    const auto [out, kept] = run_forward(plan, inputs_, host);
    std::vector<Tensor> all{out.y, out.h, out.c};
    if (!request_.trains) return all;
    const cuda::Call& call = request_.call;
    const Inputs<Tensor> gradients =
        run_backward(plan, inputs_, out.y, kept, upstream_,
                     {call.input_gradient, true, true, call.parameter_gradients}, host);
    all.insert(all.end(), gradients.begin(), gradients.end());
    return all;
  }

 private:
  using Torch = Adapter<Tensor>;
  using Host = typename Torch::Host;

  // On the card, in the type of that kind of input.
  Tensor put(const cuda::Sample::Array& array, Input kind) const {
    if (array.sizes.empty()) return {};
    const auto count = static_cast<Index>(array.values.size());
    const Tensor values = Torch::new_floats({count});
    std::copy(array.values.begin(), array.values.end(), Torch::view(values, kWhole).frame());
    const Host host(weight_);
    const Type type = input_type(kind, request_.type, false);
    const Tensor once = host.empty({count}, type);
    once.copy_(values);
    if (array.repeats() == 1) return once.reshape(array.sizes);
    const Tensor repeated = host.empty({array.repeats(), count}, type);
    repeated.copy_(once);
    return repeated.reshape(array.sizes);
  }

  const Tensor& weight_;
  const cuda::Request& request_;
  Inputs<Tensor> inputs_;
  LayerResult<Tensor> upstream_;
};

}  // namespace torchmem::convlstm::op
