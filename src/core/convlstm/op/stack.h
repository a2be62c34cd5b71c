// The ConvLSTM as users see it: a stack of layers over a batch of sequences.
#pragma once

#include "core/convlstm/op/batching.h"
#include "core/convlstm/op/checks.h"
#include "core/function_ref.h"

namespace torchmem::convlstm::op {

// One direction of one layer, over all that it is given of the sequence.
template <class Tensor>
struct LayerCall {
  std::size_t layer;
  Index direction;
  LayerShape shape;
  Inputs<Tensor> inputs;
  bool uses_y;  // if not, it may come back undefined
};

// What an adapter does for a call: it plans it, and puts an autograd node around it.
template <class Tensor>
using ApplyLayer = FunctionRef<LayerResult<Tensor>(const LayerCall<Tensor>&)>;

template <class Tensor>
LayerShape layer_shape(const Stack<Tensor>& stack, std::size_t layer, const Tensor& x) {
  const Layer<Tensor>& own = stack.layers[layer];
  return convlstm::layer_shape(Adapter<Tensor>::sizes(own.directions[0].weight), own.dilation,
                               stack.circular, Adapter<Tensor>::sizes(x));
}

// The operations of wiring.h. From here on, `lengths` never rises.
template <class Tensor>
struct TensorOperations {
  const Stack<Tensor>& stack;
  const Returns returns;
  const ApplyLayer<Tensor> apply;
  const std::vector<State<Tensor>>& states;
  const Sizes& lengths;
  Tensor reversed_order{};

  std::size_t directions(std::size_t layer) const { return stack.layers[layer].directions.size(); }

  LayerResult<Tensor> run(std::size_t layer, Index direction, const Tensor& x) const {
    LayerShape shape = layer_shape(stack, layer, x);
    shape.lengths = lengths;
    const auto share = [&](const Tensor& both) {
      const bool whole = !both.defined() || directions(layer) == 1;
      return whole ? both : both.narrow(1, direction * shape.hidden, shape.hidden);
    };
    const State<Tensor> state{share(states[layer].h), share(states[layer].c)};
    return apply({layer, direction, shape,
                  layer_inputs(x, state, stack.layers[layer].directions[direction]),
                  layer + 1 < stack.layers.size() || returns != Returns::kNone});
  }

  // Reverses each sequence within its own length.
  Tensor reverse(const Tensor& series) {
    if (!series.defined()) return {};
    if (lengths.empty()) return series.flip(1);
    const Sizes sizes = Adapter<Tensor>::sizes(series);
    if (!reversed_order.defined()) {
      reversed_order = Adapter<Tensor>::indices(reversed_frames(lengths, sizes[1]), series);
    }
    Sizes frames(sizes.begin() + 1, sizes.end());
    frames[0] *= sizes[0];
    return series.reshape(frames).index_select(0, reversed_order).reshape(sizes);
  }

  static Tensor join(const Tensor& first, const Tensor& second, Index dim) {
    return first.defined() ? Adapter<Tensor>::cat({first, second}, dim) : Tensor();
  }

  Tensor drop(const Tensor& series) const {
    return stack.dropout > 0 ? Adapter<Tensor>::dropout(series, stack.dropout) : series;
  }

  StackOutputs<Tensor> run_all(const Tensor& x) {
    StackOutputs<Tensor> result;
    for (const LayerResult<Tensor>& out : run_layers(*this, stack.layers.size(), returns, x)) {
      result.y.push_back(out.y);
      result.states.push_back({out.h, out.c});
    }
    return result;
  }
};

// How many steps to take through all layers at once.
template <class Tensor>
Index steps_at_once(const Stack<Tensor>& stack, const Tensor& x,
                    const std::vector<State<Tensor>>& states) {
  if (stack.returns == Returns::kAll) return x.size(1);
  Index widest = 1;
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const auto& directions = stack.layers[i].directions;
    if (directions.size() > 1 || needs_gradients(layer_inputs(x, states[i], directions[0]))) {
      return x.size(1);
    }
    const LayerShape shape = layer_shape(stack, i, x);
    widest = std::max(widest, shape.batch * shape.state_size());
  }
  return streamed_steps(widest);
}

// `x` is (batch, time, channel, grid...). `states` has one entry for each layer, or none; `lengths`
// one for each sample, or none. Throws InputError.
template <class Tensor>
StackOutputs<Tensor> run_stack(const Stack<Tensor>& stack, const Tensor& x,
                               std::vector<State<Tensor>> states, const Sizes& lengths,
                               ApplyLayer<Tensor> apply) {
  check_call(stack, x, true, states, lengths);
  states.resize(stack.layers.size());
  const Index chunk = steps_at_once(stack, x, states);
  const auto run = [&](const Tensor& part, const std::vector<State<Tensor>>& before,
                       const Sizes& left) {
    return TensorOperations<Tensor>{stack, stack.returns, apply, before, left}.run_all(part);
  };
  return run_batch(run, chunk, x, std::move(states), lengths);
}

// One step of a stack of one layer. `x` is (batch, channel, grid...).
template <class Tensor>
State<Tensor> run_cell(const Stack<Tensor>& stack, const Tensor& x, const State<Tensor>& state,
                       ApplyLayer<Tensor> apply) {
  const std::vector<State<Tensor>> states{state};
  const Sizes no_lengths;
  check_call(stack, x, false, states, no_lengths);
  Sizes one_step = Adapter<Tensor>::sizes(x);
  one_step.insert(one_step.begin() + 1, 1);
  TensorOperations<Tensor> operations{stack, Returns::kNone, apply, states, no_lengths};
  return operations.run_all(x.reshape(one_step)).states[0];
}

}  // namespace torchmem::convlstm::op
