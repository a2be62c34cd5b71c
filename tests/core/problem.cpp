#include "problem.h"

#include <array>
#include <cmath>

#include "core/convlstm/sizes.h"
#include "core/error.h"

namespace problem {
namespace {

using Bytes = std::vector<unsigned char>;

constexpr unsigned char kUnwritten = 0xff;  // NaN in every type

// The bits of a 16-bit type's fraction, and the bias of its exponent.
std::pair<int, int> format_of(Type type) {
  return type == Type::kFloat16 ? std::pair(10, 15) : std::pair(7, 127);
}

// For finite values that are within the type's range.
std::uint16_t to_bits(double value, Type type) {
  const auto [fraction, bias] = format_of(type);
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto units =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction - exponent)));
  return (value < 0 ? 0x8000 : 0) + ((exponent + bias - 1) << fraction) + units;
}

// An array as the core gets it.
struct Stored {
  Stored(std::size_t count, Type as) : type(as), bytes(count * size_of(as), kUnwritten) {}
  Stored(const std::vector<double>& values, Type as) : Stored(values.size(), as) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (type == Type::kFloat32) {
        view().frame()[i] = static_cast<float>(values[i]);
      } else {
        view().frame<std::uint16_t>()[i] = to_bits(values[i], type);
      }
    }
  }

  View view(Index samples = 1, Index steps = 1) {
    if (bytes.empty()) return {};
    return dense_view(bytes.data(), type, samples, steps,
                      static_cast<Index>(bytes.size()) / size_of(type) / samples / steps);
  }

  std::vector<double> values() {
    const View all = view();
    std::vector<double> found(all.size);
    for (Index i = 0; i < all.size; ++i) {
      found[i] =
          type == Type::kFloat32 ? all.frame()[i] : from_bits(all.frame<std::uint16_t>()[i], type);
    }
    return found;
  }

  Type type;
  Bytes bytes;
};

// In the order of reference::Outputs, and then of reference::Inputs.
enum Slot : std::uint8_t { kY, kHn, kCn, kX, kH, kC, kWeight, kBias, kPeephole, kSlots };

std::array<const std::vector<double>*, kSlots> slots(const reference::Outputs<double>& out,
                                                     const reference::Inputs<double>& in) {
  return {&out.y, &out.h, &out.c, &in.x, &in.h, &in.c, &in.weight, &in.bias, &in.peephole};
}

OutputViews output_views(const LayerShape& shape, std::vector<Stored>& all) {
  return {all[kY].view(shape.batch, shape.steps), all[kHn].view(shape.batch),
          all[kCn].view(shape.batch)};
}

InputViews input_views(const LayerShape& shape, std::vector<Stored>& all) {
  return {all[kX].view(shape.batch, shape.steps),
          all[kH].view(shape.batch),
          all[kC].view(shape.batch),
          {all[kWeight].view(), all[kBias].view(), all[kPeephole].view()}};
}

}  // namespace

double from_bits(std::uint16_t bits, Type type) {
  const auto [fraction, bias] = format_of(type);
  const int exponent = (bits & 0x7fff) >> fraction;
  if (exponent == 2 * bias + 1) return NAN;
  const int units = bits % (1 << fraction) + (exponent > 0 ? 1 << fraction : 0);
  return std::ldexp(bits >= 0x8000 ? -units : units, std::max(exponent, 1) - bias - fraction);
}

Index pick(std::mt19937& random, Index low, Index high) {
  return low + static_cast<Index>(random() % (high - low + 1));
}

Block HeapHost::allocate(Type type, Index count) {
  const Index bytes = count * size_of(type);
  peak = std::max(peak, allocated += bytes);
  const std::shared_ptr<Bytes> values(new Bytes(bytes, kUnwritten),
                                      [this, bytes](const Bytes* dead) {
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
            draw(features.peephole && shape.traits().has_peepholes ? 3 * shape.hidden : 0, 0.5)};
  upstream = {draw(shape.steps * state, 1), draw(state, 1), draw(state, 1)};
  shape.clear_unread(inputs.weight.data());
  if (shape.traits().carries_output) inputs.c = inputs.h;
  inputs.mask = draw(shape.masks_h ? state : 0, 1);
  for (double& factor : inputs.mask) factor = factor < -0.5 ? 0 : 1.25;
  // Such biases take a hard sigmoid past its corners.
  if (!shape.cell.is_smooth()) {
    for (double& bias : inputs.bias) bias *= 4;
  }
}

std::string Problem::describe() const {
  std::string text = torchmem::concatenate(
      torchmem::convlstm::describe(shape.cell), shape.masks_h ? ", masked" : "", ", batch ",
      shape.batch, ", steps ", shape.steps, ", inputs ", shape.inputs, ", hidden ", shape.hidden,
      ", lengths ", sizes_text(shape.lengths), ", size, kernel, dilation and wrap");
  for (const Axis& a : shape.axes)
    text += " " + sizes_text({a.size, a.kernel, a.dilation, a.circular});
  return text;
}

void draw_cell(std::mt19937& random, LayerShape& shape, bool may_have_corners) {
  const char* const gates[] = {"sigmoid", "hard_sigmoid", "hard_sigmoid_keras2"};
  const char* const name = random() % 2 == 0 ? "lstm" : "gru";
  const bool is_any = random() % 2 == 0 && may_have_corners;
  const char* const activation = is_any && random() % 2 == 0 ? "relu" : "tanh";
  shape.cell = cell_named(name, activation, gates[is_any ? random() % 3 : 0]);
  shape.masks_h = random() % 3 == 0;
}

Problem random_problem(std::mt19937& random, bool usual) {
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
  const Index rank = usual ? 2 : pick(random, 1, 3);
  const Index square = 2 * pick(random, 0, 3) + 1;
  for (Index axis = 0; axis < rank; ++axis) {
    shape.axes.push_back({pick(random, 1, rank == 1 ? 40 : 18 / rank - 1),
                          usual ? square : pick(random, 1, 4), usual ? 1 : pick(random, 1, 3),
                          coin()});
  }
  if (coin()) {
    for (Index i = 0; i < shape.batch; ++i) shape.lengths.push_back(pick(random, 1, shape.steps));
    std::sort(shape.lengths.rbegin(), shape.lengths.rend());
  }
  draw_cell(random, shape);
  return {shape, {coin(), coin(), coin()}, static_cast<unsigned>(random())};
}

Arrays run_reference(const Problem& problem) {
  const auto [outputs, gradients] = reference::run(problem.shape, problem.inputs, problem.upstream);
  Arrays all;
  for (const auto* array : slots(outputs, gradients)) all.push_back(*array);
  problem.shape.clear_unread(all[kWeight].data());
  return all;
}

Arrays run_core(const Problem& problem, const Plan& plan, Host& host) {
  const LayerShape& shape = problem.shape;
  std::vector<Stored> given;
  std::vector<Stored> results;
  for (const auto* array : slots(problem.upstream, problem.inputs)) {
    const std::size_t slot = given.size();
    const bool is_state = slot == kCn || slot == kC || slot > kWeight;
    const Type type = slot == kWeight ? plan.backend->weight_type() : plan.backend->type();
    given.emplace_back(*array, is_state ? Type::kFloat32 : type);
    results.emplace_back(array->size(), slot == kWeight ? Type::kFloat32 : given.back().type);
  }
  Stored kept(shape.batch * plan.kept_size(), Type::kFloat32);

  Stored mask(problem.inputs.mask, plan.backend->type());
  InputViews inputs = input_views(shape, given);
  inputs.mask = mask.view(shape.batch);

  const OutputViews outputs = output_views(shape, results);
  run_forward(plan, inputs, outputs, kept.view(shape.batch), host);
  run_backward(plan, inputs, outputs.y, kept.view(shape.batch), output_views(shape, given),
               input_views(shape, results), host);
  Arrays all;
  for (Stored& result : results) all.push_back(result.values());
  shape.clear_unread(all[kWeight].data());
  return all;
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
