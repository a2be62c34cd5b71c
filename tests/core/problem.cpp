#include "problem.h"

#include <cmath>

#include "core/convlstm/sizes.h"
#include "core/error.h"

namespace problem {
namespace {

using Floats = std::vector<float>;

Index pick(std::mt19937& random, Index low, Index high) {
  return low + static_cast<Index>(random() % (high - low + 1));
}

Floats narrow(const std::vector<double>& values) { return {values.begin(), values.end()}; }

Floats unwritten(const std::vector<double>& like) { return Floats(like.size(), NAN); }

View view(Floats& values, Index samples = 1, Index steps = 1) {
  if (values.empty()) return {};
  return dense_view(values.data(), Type::kFloat32, samples, steps,
                    static_cast<Index>(values.size()) / samples / steps);
}

InputViews views(const LayerShape& shape, reference::Inputs<float>& in) {
  return {view(in.x, shape.batch, shape.steps),
          view(in.h, shape.batch),
          view(in.c, shape.batch),
          {view(in.weight), view(in.bias), view(in.peephole)}};
}

OutputViews views(const LayerShape& shape, reference::Outputs<float>& out) {
  return {view(out.y, shape.batch, shape.steps), view(out.h, shape.batch),
          view(out.c, shape.batch)};
}

template <class Make>
reference::Inputs<float> map(const reference::Inputs<double>& in, const Make& make) {
  return {make(in.x), make(in.h), make(in.c), make(in.weight), make(in.bias), make(in.peephole)};
}

template <class Make>
reference::Outputs<float> map(const reference::Outputs<double>& out, const Make& make) {
  return {make(out.y), make(out.h), make(out.c)};
}

template <class Number>
Arrays flatten(const reference::Result<Number>& result) {
  const auto& [out, d] = result;
  Arrays all;
  for (const auto* array :
       {&out.y, &out.h, &out.c, &d.x, &d.h, &d.c, &d.weight, &d.bias, &d.peephole}) {
    all.emplace_back(array->begin(), array->end());
  }
  return all;
}

}  // namespace

Block HeapHost::allocate(Type type, Index count) {
  const Index bytes = count * size_of(type);
  peak = std::max(peak, allocated += bytes);
  const std::shared_ptr<Floats> values(new Floats(count, NAN), [this, bytes](const Floats* dead) {
    allocated -= bytes;
    delete dead;
  });
  return {values, values->data()};
}

Problem::Problem(const LayerShape& layer, const Features& features, unsigned seed) : shape(layer) {
  std::mt19937 random(seed);
  const auto draw = [&](Index count, double bound) {
    std::vector<double> values(count);
    for (double& value : values) {
      value = static_cast<float>(bound * (static_cast<double>(random()) / 0x1p31 - 1));
    }
    return values;
  };
  const Index state = shape.batch * shape.state_size();
  const auto fan_in = static_cast<double>((shape.inputs + shape.hidden) * shape.taps());
  inputs = {draw(shape.batch * shape.steps * shape.inputs * shape.pixels(), 2),
            draw(features.state ? state : 0, 1),
            draw(features.state ? state : 0, 1),
            draw(shape.weight_size(), 2 / std::sqrt(fan_in)),
            draw(features.bias ? 4 * shape.hidden : 0, 0.5),
            draw(features.peephole ? 3 * shape.hidden : 0, 0.5)};
  upstream = {draw(shape.steps * state, 1), draw(state, 1), draw(state, 1)};
}

std::string Problem::describe() const {
  std::string text = torchmem::concatenate(
      "batch ", shape.batch, ", steps ", shape.steps, ", inputs ", shape.inputs, ", hidden ",
      shape.hidden, ", lengths ", sizes_text(shape.lengths), ", size, kernel, dilation and wrap");
  for (const Axis& a : shape.axes)
    text += " " + sizes_text({a.size, a.kernel, a.dilation, a.circular});
  return text;
}

Problem random_problem(std::mt19937& random, bool for_winograd) {
  const auto coin = [&] { return random() % 2 == 0; };
  LayerShape shape{
      pick(random, 1, 4), pick(random, 1, 3), pick(random, 1, 3), pick(random, 1, 5), {}};
  switch (pick(random, 0, 3)) {
    case 0:  // several segments
      shape.steps = pick(random, 9, 18);
      break;
    case 1:  // several vectors
      shape.inputs = pick(random, 4, 18);
      shape.hidden = pick(random, 6, 18);
      break;
    default:
      break;
  }
  const Index rank = for_winograd ? 2 : pick(random, 1, 3);
  const Index square = 2 * pick(random, 0, 3) + 1;
  for (Index axis = 0; axis < rank; ++axis) {
    shape.axes.push_back({pick(random, 1, rank == 1 ? 40 : 18 / rank - 1),
                          for_winograd ? square : pick(random, 1, 4),
                          for_winograd ? 1 : pick(random, 1, 3), coin()});
  }
  if (coin()) {
    for (Index i = 0; i < shape.batch; ++i) shape.lengths.push_back(pick(random, 1, shape.steps));
    std::sort(shape.lengths.rbegin(), shape.lengths.rend());
  }
  return {shape, {coin(), coin(), coin()}, static_cast<unsigned>(random())};
}

Arrays run_reference(const Problem& problem) {
  return flatten(reference::run(problem.shape, problem.inputs, problem.upstream));
}

Arrays run_core(const Problem& problem, const Plan& plan, Host& host) {
  const LayerShape& shape = problem.shape;
  reference::Inputs<float> inputs = map(problem.inputs, narrow);
  reference::Outputs<float> upstream = map(problem.upstream, narrow);
  reference::Result<float> result{map(problem.upstream, unwritten), map(problem.inputs, unwritten)};
  Floats kept(shape.batch * plan.kept_size(), NAN);

  const OutputViews outputs = views(shape, result.outputs);
  run_forward(plan, views(shape, inputs), outputs, view(kept, shape.batch), host);
  run_backward(plan, views(shape, inputs), outputs.y, view(kept, shape.batch),
               views(shape, upstream), views(shape, result.gradients), host);
  return flatten(result);
}

double relative_error(const Arrays& actual, const Arrays& expected) {
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    double gap = 0;
    double largest = 0;
    for (std::size_t j = 0; j < expected[i].size(); ++j) {
      if (std::isnan(actual.at(i).at(j))) return INFINITY;
      gap = std::max(gap, std::abs(actual[i][j] - expected[i][j]));
      largest = std::max(largest, std::abs(expected[i][j]));
    }
    if (gap > 0) worst = std::max(worst, gap / largest);
  }
  return worst;
}

}  // namespace problem
