#include "libtorch/convlstm/stack.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/tensor.h>

#include "core/convlstm/batching.h"
#include "core/convlstm/sizes.h"
#include "libtorch/convlstm/checks.h"
#include "libtorch/convlstm/node.h"

namespace torchmem::convlstm {
namespace {

// A copy from pinned memory does not make the host wait for the card.
at::Tensor index_tensor(const std::vector<Index>& values, const at::Tensor& like) {
  const at::Tensor indices = at::tensor(values, at::kLong);
  return like.is_cuda() ? indices.pin_memory().to(like.device(), /*non_blocking=*/true)
                        : indices.to(like.device());
}

// The dtype of a layer's frames.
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
    const LayerSettings settings{stack_.options, stack_.gates, layer > 0};
    const at::ScalarType dtype = compute_dtype(own.weight);
    const LayerInputs inputs = conform({x, share(states_[layer].h), share(states_[layer].c), own},
                                       dtype, weight_dtype(dtype, x.device(), settings));
    const Plan plan = plan_layer(shape, inputs, settings, needs_gradients(inputs));
    if (direction == 0) backends.emplace_back(plan.backend->name());
    // A converted weight is a new tensor at each call, so there is nothing to keep for it.
    const bool is_own = inputs.parameters.weight.is_same(own.weight);
    return apply_layer(plan, inputs, is_own ? stack_.prepared : nullptr);
  }

  // Reverses each sequence within its own length.
  at::Tensor reverse(const at::Tensor& series) {
    if (lengths_.empty()) return series.flip(1);
    if (!reversed_frames_.defined()) {
      reversed_frames_ = index_tensor(reversed_frames(lengths_, series.size(1)), series);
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
  return streamed_steps(widest);
}

// The runner of batching.h.
struct Runner {
  const Stack& stack;

  StackOutputs run(const at::Tensor& x, const std::vector<State>& states,
                   const std::vector<Index>& lengths) const {
    return run_whole(stack, x, states, lengths);
  }
  Index chunk(const at::Tensor& x, const std::vector<State>& states) const {
    return steps_at_once(stack, x, states);
  }
  static at::Tensor indices(const std::vector<Index>& values, const at::Tensor& like) {
    return index_tensor(values, like);
  }
};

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
  return run_batch(Runner{stack}, x, std::move(states), lengths);
}

State run_cell(const Stack& stack, const at::Tensor& x, const State& state) {
  check_call(stack, x, false, {state}, {});
  return run_whole(stack, x.unsqueeze(1), {state}, {}).states[0];
}

}  // namespace torchmem::convlstm
