#include "libtorch/convlstm/generic/unfused.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "libtorch/convlstm/generic/convolver.h"
#include "libtorch/convlstm/generic/tensor_math.h"

namespace torchmem::convlstm::generic {

LayerOutputs run_unfused(const LayerShape& shape, const LayerInputs& inputs) {
  const Convolver convolver(shape, inputs.x.device());
  const TensorPeepholes peepholes(inputs.parameters.peephole);
  const at::ScalarType dtype = inputs.x.scalar_type();
  const at::Tensor& weight = inputs.parameters.weight;  // may be wider than the frames
  const auto frames = [&](const at::Tensor& state) {
    return state.defined() ? state.flatten(2).transpose(1, 2)
                           : inputs.x.new_zeros({shape.batch, shape.pixels(), shape.hidden});
  };
  const auto planes = [&](const at::Tensor& state) {
    return state.transpose(1, 2).unflatten(2, shape.with_grid({}));
  };

  at::Tensor h = frames(inputs.h);
  at::Tensor c = frames(inputs.c).to(state_dtype(dtype));
  std::vector<at::Tensor> y;
  Index active = shape.batch;
  for (Index t = 0; t < shape.steps; ++t) {
    while (active > 0 && shape.length(active - 1) <= t) --active;
    at::Tensor output = h.slice(0, 0, active);
    if (active > 0) {
      const at::Tensor x = frames(inputs.x.select(1, t)).slice(0, 0, active);
      at::Tensor z = convolver.apply(at::cat({x, output}, 2).to(weight.scalar_type()), weight);
      if (inputs.parameters.bias.defined()) z = z + inputs.parameters.bias;
      const auto next = gate_forward(split_gates(z), c.slice(0, 0, active), peepholes.get());
      output = next.h.to(dtype);
      h = at::cat({output, h.slice(0, active)});
      c = at::cat({next.c, c.slice(0, active)});
    }
    y.push_back(planes(at::cat({output, h.new_zeros(h.slice(0, active).sizes())})));
  }
  return {at::stack(y, 1), planes(h), planes(c)};
}

}  // namespace torchmem::convlstm::generic
