#include "cases.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "../core/reference.h"

namespace cases {
namespace {

using at::Tensor;
using namespace torchmem::convlstm;

std::vector<Index> join(std::vector<Index> a, const std::vector<Index>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Index pick(std::mt19937& random, Index low, Index high) {
  return low + static_cast<Index>(random() % (high - low + 1));
}

std::vector<double> values_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  return {dense.const_data_ptr<double>(), dense.const_data_ptr<double>() + dense.numel()};
}

// The loops of tests/core/reference.h as a node of autograd, on flat float64 tensors of the CPU.
struct ReferenceLayer : torch::autograd::Function<ReferenceLayer> {
  using List = torch::autograd::variable_list;
  using Context = torch::autograd::AutogradContext;

  struct SavedShape : torch::CustomClassHolder {
    explicit SavedShape(LayerShape given) : shape(std::move(given)) {}
    LayerShape shape;
  };

  static reference::Inputs<double> inputs_of(at::TensorList in) {
    return {values_of(in[0]), values_of(in[1]), values_of(in[2]), values_of(in[3]),
            values_of(in[4]), values_of(in[5]), values_of(in[6])};
  }

  static Tensor flat(const std::vector<double>& values) { return at::tensor(values, at::kDouble); }

  static List forward(Context* context, at::TensorList inputs, const LayerShape* shape) {
    context->save_for_backward(inputs.vec());
    context->saved_data["shape"] =
        at::IValue::make_capsule(c10::make_intrusive<SavedShape>(*shape));
    const auto [y, h, c] = reference::run(*shape, inputs_of(inputs), {}).outputs;
    return {flat(y), flat(h), flat(c)};
  }

  static List backward(Context* context, const List& upstream) {
    const auto& shape = static_cast<SavedShape&>(*context->saved_data["shape"].toCapsule()).shape;
    const auto d =
        reference::run(shape, inputs_of(context->get_saved_variables()),
                       {values_of(upstream[0]), values_of(upstream[1]), values_of(upstream[2])})
            .gradients;
    return {flat(d.x),    flat(d.h),        flat(d.c), flat(d.weight),
            flat(d.bias), flat(d.peephole), {},        {}};
  }
};

// (steps, channels, grid...) through a convolution with strides, padded as Keras's "same" is.
Tensor convolve_strided(Tensor frames, const Tensor& weight, const Layer& layer,
                        const Stack& stack) {
  const Index rank = frames.dim() - 2;
  const Sizes dilation = layer.dilation.empty() ? Sizes(rank, 1) : layer.dilation;
  for (Index axis = 0; axis < rank; ++axis) {
    const Index size = frames.size(2 + axis);
    const Index stride = layer.strides[axis];
    const Index needed =
        (size - 1) / stride * stride + (weight.size(2 + axis) - 1) * dilation[axis] + 1;
    const Index before = std::max<Index>(needed - size, 0) / 2;
    std::vector<Tensor> cells;
    for (Index at = -before; at < needed - before; ++at) {
      const bool exists =
          (at >= 0 && at < size) || (!stack.circular.empty() && stack.circular[axis]);
      cells.push_back(frames.select(2 + axis, (at % size + size) % size) * (exists ? 1 : 0));
    }
    frames = at::stack(cells, 2 + axis);
  }
  return at::convolution(frames, weight, {}, layer.strides, Sizes(rank, 0), dilation, false,
                         Sizes(rank, 0), 1);
}

// One sample, one direction. `h` and `c` are undefined for zeros. Returns y, h and c.
std::vector<Tensor> run_sample(Tensor x, Tensor h, Tensor c, const Tensor& mask,
                               const Parameters& p, const Layer& layer, const Stack& stack) {
  const Index hidden = p.weight.size(1) - x.size(2);
  Tensor on_x = p.weight.narrow(1, 0, x.size(2));
  Tensor on_h = p.weight.narrow(1, x.size(2), hidden);
  if (traits_of(layer.cell).carries_output) {
    const auto x_gates = on_x.chunk(3);
    const auto h_gates = on_h.chunk(3);
    on_x = at::cat({x_gates[2], x_gates[0], x_gates[1], x_gates[2] * 0});
    on_h = at::cat({h_gates[2] * 0, h_gates[0], h_gates[1], h_gates[2]});
    c = h;
  }
  LayerShape shape{1, x.size(1), x.size(2), hidden, {}, {}, layer.cell};
  if (!layer.strides.empty()) {
    // The sums of x become the input, which a weight of ones in its middle tap passes on.
    x = convolve_strided(x[0].to(at::kDouble), on_x.to(at::kDouble), layer, stack).unsqueeze(0);
    shape.inputs = 4 * hidden;
    on_x = at::eye(4 * hidden, on_h.options());
    for (Index dim = 2; dim < on_h.dim(); ++dim) {
      on_x =
          at::constant_pad_nd(on_x.unsqueeze(-1), {(on_h.size(dim) - 1) / 2, on_h.size(dim) / 2});
    }
  }
  for (Index axis = 0; axis < x.dim() - 3; ++axis) {
    shape.axes.push_back({x.size(3 + axis), p.weight.size(2 + axis),
                          layer.dilation.empty() ? 1 : layer.dilation[axis],
                          !stack.circular.empty() && stack.circular[axis]});
  }
  std::vector<Tensor> inputs{x, h, c, at::cat({on_x, on_h}, 1), p.bias, p.peephole, mask};
  for (Tensor& input : inputs) {
    input = input.defined() ? input.to(at::kCPU, at::kDouble).flatten() : ReferenceLayer::flat({});
  }
  const auto out = ReferenceLayer::apply(at::TensorList(inputs), &shape);
  const Sizes state = shape.with_grid({1, hidden});
  return {out[0].view(shape.with_grid({1, shape.steps, hidden})), out[1].view(state),
          out[2].view(state)};
}

}  // namespace

std::string Case::describe() const {
  using Sizes = at::IntArrayRef;
  return c10::str("batch ", batch, ", steps ", steps, ", inputs ", inputs, ", hidden ",
                  Sizes(hidden), ", grid ", Sizes(grid), ", kernel ", Sizes(kernel), ", dilation ",
                  Sizes(dilation), ", circular ", c10::Join(" ", circular), ", lengths ",
                  Sizes(lengths), ", bias ", bias, ", state ", state, ", peephole ", peephole,
                  ", bidirectional ", bidirectional, ", seed ", seed, ", strides ", Sizes(strides),
                  ", ", torchmem::convlstm::describe(cell));
}

Case random_plain_case(std::mt19937& random) {
  Case c;
  c.batch = pick(random, 1, 5);
  c.steps = pick(random, 0, 5) == 0 ? pick(random, 9, 18) : pick(random, 1, 4);
  c.inputs = pick(random, 0, 3) == 0 ? pick(random, 5, 35) : pick(random, 1, 4);
  c.hidden = {pick(random, 0, 2) == 0 && c.steps < 5 ? pick(random, 13, 70) : pick(random, 1, 12)};
  if (pick(random, 0, 2) == 0) c.hidden.push_back(pick(random, 1, 3));
  c.grid = {pick(random, 1, 11), pick(random, 1, c.hidden[0] > 12 ? 7 : 21)};
  c.kernel.assign(2, 2 * pick(random, 0, 3) + 1);
  c.bias = pick(random, 0, 3) > 0;
  c.state = pick(random, 0, 1) > 0;
  c.seed = random();
  return c;
}

Case random_case(std::mt19937& random) {
  Case c = random_plain_case(random);
  c.hidden[0] = c.hidden[0] % 20 + 1;
  if (pick(random, 0, 2) > 0) {
    const Index rank = pick(random, 1, 3);
    c.grid.clear();
    c.kernel.clear();
    for (Index axis = 0; axis < rank; ++axis) {
      c.grid.push_back(pick(random, 1, rank == 3 ? 5 : 19));
      c.kernel.push_back(pick(random, 1, 4));
      c.dilation.push_back(pick(random, 1, 3));
    }
  }
  for (std::size_t axis = 0; axis < c.grid.size(); ++axis) c.circular.push_back(random() % 2 == 0);
  c.peephole = pick(random, 0, 1) > 0;
  c.bidirectional = pick(random, 0, 2) == 0;
  if (pick(random, 0, 1) > 0) {
    for (Index i = 0; i < c.batch; ++i) c.lengths.push_back(pick(random, 1, c.steps));
  }
  return c;
}

Case random_cell_case(std::mt19937& random, bool may_have_corners) {
  Case c = random_case(random);
  const char* const gates[] = {"sigmoid", "hard_sigmoid", "hard_sigmoid_keras2"};
  const char* const name = random() % 2 == 0 ? "lstm" : "gru";
  const char* const activation = may_have_corners && random() % 2 == 0 ? "relu" : "tanh";
  c.cell = cell_named(name, activation, gates[may_have_corners ? random() % 3 : 0]);
  c.peephole = c.peephole && traits_of(c.cell).has_peepholes;
  if (random() % 2 == 0) return c;
  c.dilation.clear();
  for (std::size_t axis = 0; axis < c.grid.size(); ++axis) {
    const Index stride = c.strides.emplace_back(pick(random, 1, 3));
    if (c.circular[axis]) c.grid[axis] = round_up(c.grid[axis], stride * stride);
  }
  return c;
}

Problem make_problem(const Case& c, const at::TensorOptions& options) {
  const at::Generator generator = at::detail::createCPUGenerator(c.seed);
  Problem p;
  const auto leaf = [&](const std::vector<Index>& sizes, double scale) {
    p.leaves.push_back(
        (at::randn(sizes, generator, at::kFloat) * scale).to(options).requires_grad_());
    return p.leaves.back();
  };
  p.x = leaf(join({c.batch, c.steps, c.inputs}, c.grid), c.input_scale);
  p.lengths = c.lengths;
  p.stack.circular = c.circular;
  const Index directions = c.bidirectional ? 2 : 1;
  const CellTraits& cell = traits_of(c.cell);
  Index inputs = c.inputs;
  std::vector<Index> grid = c.grid;
  for (const Index hidden : c.hidden) {
    Layer layer{{}, c.dilation, c.strides, c.cell};
    const auto fan_in = static_cast<double>((inputs + hidden) * c10::multiply_integers(c.kernel));
    for (Index i = 0; i < directions; ++i) {
      layer.directions.push_back(
          {leaf(join({cell.gates * hidden, inputs + hidden}, c.kernel), 1 / std::sqrt(fan_in)),
           c.bias ? leaf({4 * hidden}, 0.3 * c.bias_scale) : Tensor(),
           c.peephole ? leaf({3, hidden}, 0.3) : Tensor()});
    }
    p.stack.layers.push_back(layer);
    inputs = directions * hidden;
    for (std::size_t i = 0; i < c.strides.size(); ++i) grid[i] = ceil_div(grid[i], c.strides[i]);
    const std::vector<Index> sizes = join({c.batch, inputs}, grid);
    if (c.state)
      p.states.push_back({leaf(sizes, 0.5), cell.carries_output ? Tensor() : leaf(sizes, 0.5)});
  }
  return p;
}

std::vector<Tensor> run_core(const Problem& p, std::vector<std::string>* backends) {
  const StackOutputs out = run_stack(p.stack, p.x, p.states, p.lengths);
  if (backends != nullptr) *backends = out.backends;
  std::vector<Tensor> flat;
  for (std::size_t i = 0; i < out.y.size(); ++i) {
    const auto& [h, c] = out.states[i];
    flat.insert(flat.end(), {out.y[i], h, c.defined() ? c : h});
  }
  return flat;
}

std::vector<Tensor> run_reference(const Problem& p) {
  std::vector<Tensor> flat;
  Tensor x = p.x;
  for (std::size_t i = 0; i < p.stack.layers.size(); ++i) {
    const Layer& layer = p.stack.layers[i];
    const Index hidden = layer.directions[0].weight.size(1) - x.size(2);
    std::vector<Tensor> ys, hs, cs;
    for (Index b = 0; b < x.size(0); ++b) {
      const Index length = p.lengths.empty() ? x.size(1) : p.lengths[b];
      const Tensor own = x.narrow(0, b, 1).narrow(1, 0, length);
      std::vector<Tensor> y, h, c;
      for (Index d = 0; d < static_cast<Index>(layer.directions.size()); ++d) {
        const auto initial = [&](Tensor State::* part) {
          return p.states.empty() || !(p.states[i].*part).defined()
                     ? Tensor()
                     : (p.states[i].*part).narrow(0, b, 1).narrow(1, d * hidden, hidden);
        };
        const auto out =
            run_sample(d == 0 ? own : own.flip(1), initial(&State::h), initial(&State::c),
                       p.mask.defined() ? p.mask[b] : p.mask, layer.directions[d], layer, p.stack);
        y.push_back(d == 0 ? out[0] : out[0].flip(1));
        h.push_back(out[1]);
        c.push_back(out[2]);
      }
      ys.push_back(at::constant_pad_nd(at::cat(y, 2).movedim(1, -1), {0, x.size(1) - length})
                       .movedim(-1, 1));
      hs.push_back(at::cat(h, 1));
      cs.push_back(at::cat(c, 1));
    }
    x = at::cat(ys);
    flat.insert(flat.end(), {x, at::cat(hs), at::cat(cs)});
  }
  return flat;
}

std::vector<Tensor> slopes(const Measure& measure, const std::vector<Tensor>& leaves,
                           const std::vector<Tensor>& directions) {
  constexpr double kStep = 1e-4;
  const auto at_step = [&](double step) {
    const auto move = [&](double by) {
      for (std::size_t i = 0; i < leaves.size(); ++i) leaves[i].detach().add_(directions[i], by);
    };
    move(step * kStep);
    const std::vector<Tensor> values = measure();
    move(-step * kStep);
    return values;
  };
  const auto near = std::pair(at_step(1), at_step(-1));
  const auto far = std::pair(at_step(2), at_step(-2));
  std::vector<Tensor> found;
  for (std::size_t i = 0; i < near.first.size(); ++i) {
    found.push_back((8 * (near.first[i] - near.second[i]) - (far.first[i] - far.second[i])) /
                    (12 * kStep));
  }
  return found;
}

Tensor mixed_loss(const std::vector<Tensor>& outputs) {
  const at::Generator generator = at::detail::createCPUGenerator(7);
  std::vector<Tensor> terms;
  for (const Tensor& output : outputs) {
    const Tensor weights = at::randn(output.sizes(), generator, at::kFloat).to(output.device());
    terms.push_back((output * weights).sum().to(at::kDouble));
  }
  return at::stack(terms).sum();
}

std::vector<Tensor> with_gradients(const Problem& problem, std::vector<Tensor> outputs) {
  const auto gradients = torch::autograd::grad({mixed_loss(outputs)}, problem.leaves);
  outputs.insert(outputs.end(), gradients.begin(), gradients.end());
  return outputs;
}

double relative_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double worst = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i].sizes() != expected[i].sizes()) return INFINITY;
    const Tensor want = expected[i].to(at::kCPU, at::kDouble);
    const double gap = (actual[i].to(at::kCPU, at::kDouble) - want).abs().max().item<double>();
    if (std::isnan(gap)) return INFINITY;
    if (gap > 0) worst = std::max(worst, gap / want.abs().max().item<double>());
  }
  return worst;
}

double core_error(const Case& c, const at::TensorOptions& options, const Options& how,
                  const generic::GateKernels* gates, std::vector<std::string>* backends) {
  // Callers try one case in many ways, and the reference is the slow part.
  static std::string cached_for;
  static std::vector<Tensor> expected;
  if (const std::string key = c10::str(c.describe(), c.input_scale, c.bias_scale);
      key != cached_for) {
    const Problem exact = make_problem(c, at::kDouble);
    expected = with_gradients(exact, run_reference(exact));
    for (Tensor& tensor : expected) tensor = tensor.detach();
    cached_for = key;
  }
  Problem problem = make_problem(c, options);
  problem.stack.options = how;
  problem.stack.gates = gates;
  return relative_error(with_gradients(problem, run_core(problem, backends)), expected);
}

}  // namespace cases
