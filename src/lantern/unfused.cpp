#include "lantern/unfused.h"

#include <optional>

#include "core/kernels/gate_math.h"

namespace torchmem::lantern {
namespace {

using convlstm::Axis;
using convlstm::LayerShape;

struct TensorMath {
  using Value = Tensor;
  static Tensor sigmoid(const Tensor& x) { return x.sigmoid(); }
  static Tensor tanh(const Tensor& x) { return x.tanh(); }
};

// The padding may be wider than the grid.
Tensor wrap_around(const Tensor& image, Index dim, const Axis& axis) {
  const Index turns = convlstm::ceil_div(axis.after(), axis.size);
  return cat(Tensors(2 * turns + 1, image), dim)
      .narrow(dim, turns * axis.size - axis.before(), axis.before() + axis.size + axis.after());
}

Tensor convolve_in_grid(const LayerShape& shape, Tensor image, const Inputs& inputs) {
  // The weight may be wider than the frames.
  const Type type = inputs[kWeight].type().value_or(Type::kFloat32);
  Sizes padding;
  Sizes dilation;
  for (const Axis& axis : shape.axes) {
    if (axis.circular) image = wrap_around(image, 2 + static_cast<Index>(padding.size()), axis);
    padding.push_back(axis.circular ? 0 : axis.after());
    dilation.push_back(axis.dilation);
  }
  // Uneven padding has been widened before the grid, which gives one cell too many there.
  Tensor z = convolve(image.to(type), inputs[kWeight], inputs[kBias].to(type), padding, dilation);
  Index dim = 2;
  for (const Axis& axis : shape.axes) z = z.narrow(dim++, -axis.size, axis.size);
  return z.to(Type::kFloat32);
}

}  // namespace

Outputs run_unfused(const LayerShape& shape, const Inputs& inputs) {
  std::optional<kernels::Peepholes<TensorMath>> peepholes;
  if (inputs[kPeephole].defined()) {
    Sizes sizes{kernels::kPeepholes, shape.hidden};
    sizes.resize(2 + shape.axes.size(), 1);
    const Tensors rows = unbind(inputs[kPeephole].reshape(sizes), 0);
    peepholes = {rows[0], rows[1], rows[2]};
  }

  const Type type = inputs[kX].type().value_or(Type::kFloat32);
  const Tensor zeros = inputs[kX].new_zeros(shape.with_grid({shape.batch, shape.hidden}));
  Tensor h = inputs[kH].defined() ? inputs[kH] : zeros;
  Tensor c = inputs[kC].defined() ? inputs[kC] : zeros.to(Type::kFloat32);
  const Tensors frames = unbind(inputs[kX], 1);
  Tensors y(shape.steps, zeros);
  Index active = shape.batch;
  for (Index t = 0; t < shape.length(0); ++t) {
    while (shape.length(active - 1) <= t) --active;
    const auto running = [&](const Tensor& all) { return all.narrow(0, 0, active); };
    const auto with_ended = [&](const Tensor& first, const Tensor& all) {
      return active == shape.batch ? first
                                   : cat({first, all.narrow(0, active, shape.batch - active)}, 0);
    };
    const Tensor both =
        convolve_in_grid(shape, cat({running(frames.at(t)), running(h)}, 1), inputs);
    const Tensors z = unbind(both.reshape(shape.with_grid({active, kernels::kGates, -1})), 1);
    const auto next = kernels::gate_forward<TensorMath>({z[0], z[1], z[2], z[3]}, running(c),
                                                        peepholes ? &*peepholes : nullptr);
    const Tensor output = next.h.to(type);
    y[t] = with_ended(output, zeros);
    h = with_ended(output, h);
    c = with_ended(next.c, c);
  }
  return {cat(y, 1).reshape(shape.with_grid({shape.batch, shape.steps, shape.hidden})), h, c};
}

void run_backward_convolutions(const LayerShape& shape, const Tensor& weight,
                               bool weight_gradient) {
  Sizes image{shape.batch, shape.inputs + shape.hidden};
  Sizes padding;
  Sizes dilation;
  for (const Axis& axis : shape.axes) {
    image.push_back(axis.size + axis.after() - axis.before());
    padding.push_back(axis.before());
    dilation.push_back(axis.dilation);
  }
  const Tensor images = weight.new_zeros(image);
  const Tensor dz =
      weight.new_zeros(shape.with_grid({shape.batch, kernels::kGates * shape.hidden}));
  Index active = shape.batch;
  for (Index t = 0; t < shape.length(0); ++t) {
    while (shape.length(active - 1) <= t) --active;
    convolution_gradients(dz.narrow(0, 0, active), images.narrow(0, 0, active), weight, padding,
                          dilation, weight_gradient);
  }
}

}  // namespace torchmem::lantern
