// A layer in tensor operations, which autograd can differentiate any number of times.
#pragma once

#include "core/convlstm/op/tensors.h"
#include "core/kernels/cells/all.h"

namespace torchmem::convlstm::op {

template <class Tensor>
struct TensorMath {
  using Value = Tensor;
  static Tensor sigmoid(const Tensor& x) { return x.sigmoid(); }
  static Tensor tanh(const Tensor& x) { return x.tanh(); }
  static Tensor relu(const Tensor& x) { return x.relu(); }
  static Tensor positive(const Tensor& x) { return x.sign(); }
};

// The padding may be wider than the grid.
template <class Tensor>
Tensor wrap_around(const Tensor& image, Index dim, const Axis& axis) {
  const Index turns = ceil_div(axis.after(), axis.size);
  return Adapter<Tensor>::cat(std::vector<Tensor>(2 * turns + 1, image), dim)
      .narrow(dim, turns * axis.size - axis.before(), axis.before() + axis.size + axis.after());
}

// The gates before their activations, in the state's type.
template <class Tensor>
Tensor convolve_in_grid(const LayerShape& shape, Tensor image, const Inputs<Tensor>& inputs) {
  using Torch = Adapter<Tensor>;
  Sizes padding;
  Sizes dilation;
  for (const Axis& axis : shape.axes) {
    if (axis.circular) image = wrap_around(image, 2 + static_cast<Index>(padding.size()), axis);
    padding.push_back(axis.circular ? 0 : axis.after());
    dilation.push_back(axis.dilation);
  }
  // The weight may be wider than the frames.
  const Type type = Torch::type(inputs[kWeight]);
  Tensor z = Torch::convolve(Torch::to(image, type), inputs[kWeight],
                             Torch::to(inputs[kBias], type), padding, dilation);
  // Uneven padding has been widened before the grid, which gives one cell too many there.
  Index dim = 2;
  for (const Axis& axis : shape.axes) z = z.narrow(dim++, -axis.size, axis.size);
  return Torch::to(z, state_type(type));
}

// `inputs` have been through conform().
template <class Tensor>
LayerResult<Tensor> run_unfused(const LayerShape& shape, const Inputs<Tensor>& inputs) {
  using Torch = Adapter<Tensor>;
  const kernels::Activations<TensorMath<Tensor>> activations{shape.cell};
  std::vector<Tensor> peepholes;
  if (inputs[kPeephole].defined()) {
    Sizes sizes{kernels::kPeepholes, shape.hidden};
    sizes.resize(2 + shape.axes.size(), 1);
    peepholes = inputs[kPeephole].reshape(sizes).unbind(0);
  }

  const Type type = Torch::type(inputs[kX]);
  const Tensor zeros = inputs[kX].new_zeros(shape.with_grid({shape.batch, shape.hidden}));
  Tensor h = inputs[kH].defined() ? inputs[kH] : zeros;
  Tensor c = inputs[kC].defined() ? inputs[kC] : Torch::to(zeros, state_type(type));
  const std::vector<Tensor> frames = inputs[kX].unbind(1);
  std::vector<Tensor> y(shape.steps, zeros);
  Index active = shape.batch;
  for (Index t = 0; t < shape.length(0); ++t) {
    while (shape.length(active - 1) <= t) --active;
    const auto running = [&](const Tensor& all) { return all.narrow(0, 0, active); };
    const auto with_ended = [&](const Tensor& first, const Tensor& all) {
      const Index ended = shape.batch - active;
      return ended == 0 ? first : Torch::cat({first, all.narrow(0, active, ended)}, 0);
    };
    const Tensor masked = shape.masks_h ? h * inputs[kMask] : h;
    const std::vector<Tensor> z =
        convolve_in_grid(shape, Torch::cat({running(frames.at(t)), running(masked)}, 1), inputs)
            .reshape(shape.with_grid({active, kernels::kColumns, -1}))
            .unbind(1);
    kernels::Cells::with(shape.cell.kind, [&](auto cell) {
      const auto step = cell.forward(activations, z.data(), running(c),
                                     peepholes.empty() ? nullptr : peepholes.data());
      const Tensor output = Torch::to(cell.output(activations, step.output_gate, step.c), type);
      y[t] = with_ended(output, zeros);
      h = with_ended(output, h);
      c = with_ended(step.c, c);
    });
  }
  return {Torch::cat(y, 1).reshape(shape.with_grid({shape.batch, shape.steps, shape.hidden})), h,
          c};
}

// Gradients that carry a graph of their own, for create_graph = TRUE. Any of `upstream` may be
// undefined.
template <class Tensor>
Inputs<Tensor> differentiable_gradients(const LayerShape& shape, Inputs<Tensor> inputs,
                                        const LayerResult<Tensor>& upstream, const Wanted& wanted) {
  // Through aliases, so that each is a partial derivative even if one input was made from another.
  std::vector<Tensor> leaves;
  for (int i = 0; i < kInputs; ++i) {
    if (wanted[i]) leaves.push_back(inputs[i] = inputs[i].alias());
  }
  const LayerResult<Tensor> out = run_unfused(shape, inputs);
  std::vector<Tensor> outputs;
  std::vector<Tensor> seeds;
  using Result = LayerResult<Tensor>;
  for (const auto part : {&Result::y, &Result::h, &Result::c}) {
    if (!(upstream.*part).defined() || !(out.*part).requires_grad()) continue;
    outputs.push_back(out.*part);
    seeds.push_back(upstream.*part);
  }
  Inputs<Tensor> gradients;
  if (outputs.empty()) return gradients;
  const std::vector<Tensor> found = Adapter<Tensor>::differentiate(outputs, leaves, seeds);
  for (int i = 0, next = 0; i < kInputs; ++i) {
    if (wanted[i]) gradients[i] = found.at(next++);
  }
  return gradients;
}

}  // namespace torchmem::convlstm::op
