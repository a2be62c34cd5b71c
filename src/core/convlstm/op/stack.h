// The ConvLSTM as users see it: a stack of layers over a batch of sequences.
#pragma once

#include "core/convlstm/op/batching.h"
#include "core/convlstm/op/checks.h"
#include "core/convlstm/op/folding.h"
#include "core/function_ref.h"

namespace torchmem::convlstm::op {

// One direction of one layer, over all that it is given of the sequence.
template <class Tensor>
struct LayerCall {
  std::size_t layer;
  LayerShape shape;
  Inputs<Tensor> inputs;
  bool has_own_weight;  // or else it has been made from the module's, for this call
  bool x_is_bounded;    // as in winograd::Operands
  bool uses_y;          // if not, it may come back undefined
};

// What an adapter does for a call: it plans it, and puts an autograd node around it.
template <class Tensor>
using ApplyLayer = FunctionRef<LayerResult<Tensor>(const LayerCall<Tensor>&)>;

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

  LayerResult<Tensor> run(std::size_t index, Index direction, const Tensor& x) const {
    const LayerSizes layer = stack.layers[index].sizes();
    const Sizes x_sizes = Adapter<Tensor>::sizes(x);
    LayerShape shape = layer_shape(layer, stack.circular, x_sizes);
    shape.lengths = lengths;
    shape.masks_h = stack.dropout.recurrent > 0;

    const auto share = [&](const Tensor& both) {
      const bool whole = !both.defined() || directions(index) == 1;
      return whole ? both : both.narrow(1, direction * shape.hidden, shape.hidden);
    };
    const Parameters<Tensor>& own = stack.layers[index].directions[direction];
    // A statement of its own, so that every compiler draws the masks in the same order.
    const Tensor folded = fold(mask_input(x), layer.strides);
    const Inputs<Tensor> inputs = layer_inputs<Tensor>(
        folded, {share(states[index].h), share(states[index].c)},
        {kernels_weight(own.weight, layer, x_sizes), own.bias, own.peephole},
        draw_mask(x, shape.with_grid({shape.batch, shape.hidden}), stack.dropout.recurrent));
    return apply({index, shape, inputs, shape.traits().is_dense() && !has_strides(layer.strides),
                  index > 0 && stack.layers[index - 1].cell.activation == kernels::kTanh,
                  index + 1 < stack.layers.size() || returns != Returns::kNone});
  }

  // Undefined where nothing is dropped.
  static Tensor draw_mask(const Tensor& like, const Sizes& sizes, double share) {
    return share > 0 ? Adapter<Tensor>::dropout(like.new_zeros(sizes) + 1.0F, share) : Tensor();
  }

  Tensor mask_input(const Tensor& x) const {
    Sizes one_step = Adapter<Tensor>::sizes(x);
    one_step[1] = 1;
    const Tensor mask = draw_mask(x, one_step, stack.dropout.input);
    return mask.defined() ? x * mask : x;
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
    const double share = stack.dropout.between_layers;
    return share > 0 ? Adapter<Tensor>::dropout(series, share) : series;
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
  if (stack.returns == Returns::kAll || stack.dropout.has_masks()) return x.size(1);
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const auto& directions = stack.layers[i].directions;
    if (directions.size() > 1 || needs_gradients(layer_inputs(x, states[i], directions[0]))) {
      return x.size(1);
    }
  }
  return streamed_steps(stack.shapes(Adapter<Tensor>::sizes(x)));
}

// Calls run(states). Within it, a cell that carries its output has that as `c` too, where the
// kernels keep it in full precision.
template <class Tensor, class Run>
StackOutputs<Tensor> with_carried_states(const Stack<Tensor>& stack,
                                         std::vector<State<Tensor>> states, const Run& run) {
  const auto carries_output = [&](std::size_t i) {
    return traits_of(stack.layers[i].cell).carries_output;
  };
  states.resize(stack.layers.size());
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (carries_output(i)) states[i].c = states[i].h;
  }
  StackOutputs<Tensor> result = run(states);
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (carries_output(i)) result.states[i].c = Tensor();
  }
  return result;
}

// `x` is (batch, time, channel, grid...). `states` has one entry for each layer, or none; `lengths`
// one for each sample, or none. Throws InputError.
template <class Tensor>
StackOutputs<Tensor> run_stack(const Stack<Tensor>& stack, const Tensor& x,
                               std::vector<State<Tensor>> states, const Sizes& lengths,
                               ApplyLayer<Tensor> apply) {
  check_call(stack, x, true, states, lengths);
  const auto run = [&](const Tensor& part, const std::vector<State<Tensor>>& before,
                       const Sizes& left) {
    return TensorOperations<Tensor>{stack, stack.returns, apply, before, left}.run_all(part);
  };
  return with_carried_states(stack, std::move(states), [&](const auto& all) {
    return run_batch(run, steps_at_once(stack, x, all), x, all, lengths);
  });
}

// One step of a stack of one layer. `x` is (batch, channel, grid...).
template <class Tensor>
State<Tensor> run_cell(const Stack<Tensor>& stack, const Tensor& x, const State<Tensor>& state,
                       ApplyLayer<Tensor> apply) {
  const Sizes no_lengths;
  check_call(stack, x, false, {state}, no_lengths);
  Sizes one_step = Adapter<Tensor>::sizes(x);
  one_step.insert(one_step.begin() + 1, 1);
  const auto run = [&](const std::vector<State<Tensor>>& states) {
    TensorOperations<Tensor> operations{stack, Returns::kNone, apply, states, no_lengths};
    return operations.run_all(x.reshape(one_step));
  };
  return with_carried_states(stack, {state}, run).states[0];
}

}  // namespace torchmem::convlstm::op
