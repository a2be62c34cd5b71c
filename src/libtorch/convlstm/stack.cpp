#include "libtorch/convlstm/stack.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "core/convlstm/sizes.h"
#include "libtorch/convlstm/checks.h"
#include "libtorch/convlstm/node.h"

namespace torchmem::convlstm {
namespace {

// Outputs that nobody asked for exist for this many values at a time, or for kFewestSteps.
constexpr Index kStreamValues = Index{1} << 22;
constexpr Index kFewestSteps = 4;

// A copy from pinned memory does not make the host wait for the card.
at::Tensor index_tensor(const std::vector<Index>& values, const at::Tensor& like) {
  const at::Tensor indices = at::tensor(values, at::kLong);
  return like.is_cuda() ? indices.pin_memory().to(like.device(), /*non_blocking=*/true)
                        : indices.to(like.device());
}

// The dtype that the convolutions run in.
at::ScalarType compute_dtype(const at::Tensor& weight) {
  return under_autocast(weight) ? at::autocast::get_autocast_dtype(weight.device().type())
                                : weight.scalar_type();
}

// The operations of wiring.h, on tensors. From here on, `lengths` never rises.
class TensorOperations {
 public:
  TensorOperations(const Stack& stack, const std::vector<State>& states,
                   const std::vector<Index>& lengths)
      : stack_(stack), states_(states), lengths_(lengths) {}

  std::size_t directions(std::size_t layer) const { return stack_.layers[layer].directions.size(); }

  LayerOutputs run(std::size_t layer, Index direction, const at::Tensor& x) {
    LayerShape shape = layer_shape(stack_, layer, x.sizes());
    shape.lengths = lengths_;
    const auto share = [&](const at::Tensor& both) {
      const bool whole = !both.defined() || directions(layer) == 1;
      return whole ? both : both.narrow(1, direction * shape.hidden, shape.hidden);
    };
    const Parameters& own = stack_.layers[layer].directions[direction];
    const LayerInputs inputs = conform({x, share(states_[layer].h), share(states_[layer].c), own},
                                       compute_dtype(own.weight));
    const Plan plan = plan_layer(shape, inputs, {stack_.options, stack_.gates, layer > 0},
                                 needs_gradients(inputs));
    if (direction == 0) backends.emplace_back(plan.backend->name());
    // A converted weight is a new tensor at each call, so there is nothing to keep for it.
    const bool is_own = inputs.parameters.weight.is_same(own.weight);
    return apply_layer(plan, inputs, is_own ? stack_.prepared : nullptr);
  }

  // Reverses each sequence within its own length.
  at::Tensor reverse(const at::Tensor& series) {
    if (lengths_.empty()) return series.flip(1);
    if (!reversed_frames_.defined()) {
      std::vector<Index> frames;
      for (const Index length : lengths_) {
        const auto first = static_cast<Index>(frames.size());
        for (Index t = 0; t < series.size(1); ++t) {
          frames.push_back(first + (t < length ? length - 1 - t : t));
        }
      }
      reversed_frames_ = index_tensor(frames, series);
    }
    return series.flatten(0, 1).index_select(0, reversed_frames_).view(series.sizes());
  }

  static at::Tensor join(const at::Tensor& first, const at::Tensor& second, Index dim) {
    return at::cat({first, second}, dim);
  }

  at::Tensor drop(const at::Tensor& series) const {
    return stack_.dropout > 0 ? at::dropout(series, stack_.dropout, true) : series;
  }

  std::vector<std::string> backends;

 private:
  const Stack& stack_;
  const std::vector<State>& states_;
  const std::vector<Index>& lengths_;
  at::Tensor reversed_frames_;
};

StackOutputs run_whole(const Stack& stack, const at::Tensor& x, const std::vector<State>& states,
                       const std::vector<Index>& lengths) {
  TensorOperations operations(stack, states, lengths);
  StackOutputs result;
  for (const LayerOutputs& out : run_layers(operations, stack.layers.size(), stack.returns, x)) {
    result.y.push_back(out.y);
    result.states.push_back({out.h, out.c});
  }
  result.backends = std::move(operations.backends);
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

  StackOutputs result{std::vector<at::Tensor>(states.size()), states, {}};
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

    result.backends = out.backends;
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
  const Layer& own = stack.layers[layer];
  return layer_shape(own.directions[0].weight.sizes().vec(), own.dilation, stack.circular,
                     input.vec());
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
  std::vector<Index> places(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<Index>(i);
  const at::Tensor back = index_tensor(places, x);
  for (at::Tensor& y : result.y) reorder(y, back);
  reorder(result.states, back);
  return result;
}

State run_cell(const Stack& stack, const at::Tensor& x, const State& state) {
  check_call(stack, x, false, {state}, {});
  return run_whole(stack, x.unsqueeze(1), {state}, {}).states[0];
}

}  // namespace torchmem::convlstm
