#include "libtorch/convlstm/stack.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "core/kernels/gate_math.h"
#include "libtorch/convlstm/checks.h"
#include "libtorch/convlstm/node.h"

namespace torchmem::convlstm {
namespace {

// Outputs that nobody asked for exist for this many values at a time, or for kFewestSteps.
constexpr Index kStreamValues = Index{1} << 22;
constexpr Index kFewestSteps = 4;

at::Tensor index_tensor(const std::vector<Index>& values, const at::Tensor& like) {
  return at::tensor(values, at::kLong).to(like.device());
}

at::Tensor cast(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.defined() ? tensor.to(dtype) : tensor;
}

// The dtype that the convolutions run in.
at::ScalarType compute_dtype(const at::Tensor& weight) {
  return under_autocast(weight) ? at::autocast::get_autocast_dtype(weight.device().type())
                                : weight.scalar_type();
}

// Reverses each sequence within its own length. It is its own inverse.
at::Tensor reverse_time(const at::Tensor& series, const std::vector<Index>& lengths) {
  if (lengths.empty()) return series.flip(1);
  const Index steps = series.size(1);
  std::vector<Index> frames;
  for (const Index length : lengths) {
    const auto first = static_cast<Index>(frames.size());
    for (Index t = 0; t < steps; ++t) frames.push_back(first + (t < length ? length - 1 - t : t));
  }
  return series.flatten(0, 1).index_select(0, index_tensor(frames, series)).view(series.sizes());
}

LayerOutputs run_layer(const Stack& stack, std::size_t index, const at::Tensor& x,
                       const State& state, const std::vector<Index>& lengths) {
  const std::vector<Parameters>& directions = stack.layers[index].directions;
  const LayerShape shape = layer_shape(stack, index, x.sizes());
  const at::ScalarType dtype = compute_dtype(directions[0].weight);

  const auto run = [&](Index direction, const at::Tensor& input) {
    const auto share = [&](const at::Tensor& both) {
      const bool whole = !both.defined() || directions.size() == 1;
      return whole ? both : both.narrow(1, direction * shape.hidden, shape.hidden);
    };
    const Parameters& own = directions[direction];
    const LayerInputs inputs{cast(input, dtype),
                             cast(share(state.h), dtype),
                             cast(share(state.c), state_dtype(dtype)),
                             {cast(own.weight, dtype), own.bias, own.peephole}};
    Plan plan = make_plan(shape, x.device(), dtype, stack.options, needs_gradients(inputs));
    plan.lengths = lengths;
    return apply_layer(plan, inputs);
  };

  LayerOutputs forward = run(0, x);
  if (directions.size() == 1) return forward;
  const LayerOutputs reverse = run(1, reverse_time(x, lengths));
  return {at::cat({forward.y, reverse_time(reverse.y, lengths)}, 2),
          at::cat({forward.h, reverse.h}, 1), at::cat({forward.c, reverse.c}, 1)};
}

// From here on, `lengths` never rises.
StackOutputs run_whole(const Stack& stack, at::Tensor x, const std::vector<State>& states,
                       const std::vector<Index>& lengths) {
  StackOutputs result;
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const LayerOutputs out = run_layer(stack, i, x, states[i], lengths);
    const bool last = i + 1 == stack.layers.size();
    const bool returned =
        stack.returns == Returns::kAll || (stack.returns == Returns::kLast && last);
    result.y.push_back(returned ? out.y : at::Tensor());
    result.states.push_back({out.h, out.c});
    x = stack.dropout > 0 && !last ? at::dropout(out.y, stack.dropout, true) : out.y;
  }
  return result;
}

// How many steps to take through all layers at once.
Index steps_at_once(const Stack& stack, const at::Tensor& x, const std::vector<State>& states) {
  if (stack.returns == Returns::kAll) return x.size(1);
  Index widest = 1;
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const std::vector<Parameters>& directions = stack.layers[i].directions;
    if (directions.size() > 1 || needs_gradients({x, states[i].h, states[i].c, directions[0]})) {
      return x.size(1);
    }
    const LayerShape shape = layer_shape(stack, i, x.sizes());
    widest = std::max(widest, shape.batch * shape.hidden * shape.pixels());
  }
  return std::max(kStreamValues / widest, kFewestSteps);
}

// Feeds the sequence in chunks, so that memory does not grow with its length.
StackOutputs run_streamed(const Stack& stack, const at::Tensor& x, const std::vector<State>& states,
                          const std::vector<Index>& lengths) {
  const Index steps = x.size(1);
  const Index chunk = steps_at_once(stack, x, states);
  if (chunk >= steps) return run_whole(stack, x, states, lengths);

  StackOutputs result{std::vector<at::Tensor>(states.size()), states};
  for (Index first = 0; first < (lengths.empty() ? steps : lengths[0]); first += chunk) {
    const Index count = std::min(chunk, steps - first);
    std::vector<Index> left;
    for (const Index length : lengths) {
      if (length > first) left.push_back(std::min(length - first, count));
    }
    const Index active = lengths.empty() ? x.size(0) : static_cast<Index>(left.size());
    const auto head = [&](const at::Tensor& t) { return t.defined() ? t.slice(0, 0, active) : t; };

    std::vector<State> carried;
    carried.reserve(states.size());
    for (const State& state : result.states) carried.push_back({head(state.h), head(state.c)});
    const StackOutputs out = run_whole(stack, head(x).narrow(1, first, count), carried, left);

    if (first == 0) result.states = out.states;
    for (std::size_t i = 0; first > 0 && i < carried.size(); ++i) {
      carried[i].h.copy_(out.states[i].h);
      carried[i].c.copy_(out.states[i].c);
    }
    if (const at::Tensor& y = out.y.back(); y.defined()) {
      std::vector<Index> sizes = y.sizes().vec();
      sizes[1] = steps;
      if (first == 0) result.y.back() = y.new_zeros(sizes);
      head(result.y.back()).narrow(1, first, count).copy_(y);
    }
  }
  return result;
}

void reorder(at::Tensor& tensor, const at::Tensor& order) {
  if (tensor.defined()) tensor = tensor.index_select(0, order);
}

void reorder(std::vector<State>& states, const at::Tensor& order) {
  for (State& state : states) {
    reorder(state.h, order);
    reorder(state.c, order);
  }
}

}  // namespace

LayerShape layer_shape(const Stack& stack, std::size_t layer, at::IntArrayRef input) {
  const at::Tensor& weight = stack.layers[layer].directions[0].weight;
  const std::vector<Index>& dilation = stack.layers[layer].dilation;
  const Index hidden = weight.size(0) / kernels::kGates;
  LayerShape shape{input[0], input[1], weight.size(1) - hidden, hidden, {}};
  for (Index i = 0; i < weight.dim() - 2; ++i) {
    shape.axes.push_back({input[3 + i], weight.size(2 + i), dilation.empty() ? 1 : dilation[i],
                          !stack.circular.empty() && stack.circular[i]});
  }
  return shape;
}

StackOutputs run_stack(const Stack& stack, const at::Tensor& x, std::vector<State> states,
                       const std::vector<Index>& lengths) {
  check_call(stack, x, true, states, lengths);
  states.resize(stack.layers.size());
  if (std::is_sorted(lengths.rbegin(), lengths.rend())) {
    return run_streamed(stack, x, states, lengths);
  }

  // With the longest samples first, those still running at any step are a leading slice.
  std::vector<Index> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return lengths[a] > lengths[b]; });
  std::vector<Index> sorted = lengths;
  std::sort(sorted.rbegin(), sorted.rend());
  const at::Tensor there = index_tensor(order, x);
  reorder(states, there);
  StackOutputs result = run_streamed(stack, x.index_select(0, there), states, sorted);
  const at::Tensor back = there.argsort();
  for (at::Tensor& y : result.y) reorder(y, back);
  reorder(result.states, back);
  return result;
}

State run_cell(const Stack& stack, const at::Tensor& x, const State& state) {
  check_call(stack, x, false, {state}, {});
  const LayerOutputs out = run_layer(stack, 0, x.unsqueeze(1), state, {});
  return {out.h, out.c};
}

}  // namespace torchmem::convlstm
