#include "lantern/stack.h"

#include "core/convlstm/batching.h"
#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/sizes.h"
#include "core/error.h"
#include "lantern/node.h"
#include "lantern/unfused.h"

namespace torchmem::lantern {
namespace {

using convlstm::Returns;

Inputs layer_inputs(const Tensor& x, const State& state, const Parameters& parameters) {
  return {x, state.h, state.c, parameters.weight, parameters.bias, parameters.peephole};
}

Index hidden_size(const Layer& layer) {
  return layer.directions[0].weight.size(0) / kernels::kGates;
}

// The operations of wiring.h.
struct Operations {
  const Stack& stack;
  const std::vector<State>& states;
  const Sizes& lengths;

  std::size_t directions(std::size_t layer) const { return stack.layers[layer].directions.size(); }

  Outputs run(std::size_t layer, Index direction, const Tensor& x) const {
    const Layer& own = stack.layers[layer];
    const auto share = [&](const Tensor& both) {
      const bool whole = !both.defined() || directions(layer) == 1;
      return whole ? both : both.narrow(1, direction * hidden_size(own), hidden_size(own));
    };
    const State state{share(states[layer].h), share(states[layer].c)};
    const bool uses_y = layer + 1 < stack.layers.size() || stack.returns != Returns::kNone;
    const Parameters& parameters = own.directions[direction];
    auto shape =
        convlstm::layer_shape(parameters.weight.sizes(), own.dilation, stack.circular, x.sizes());
    shape.lengths = lengths;
    const Inputs inputs = conform(layer_inputs(x, state, parameters));
    if (auto fused =
            apply_layer(inputs, {shape, stack.options, stack.threads}, {layer > 0, uses_y})) {
      return *fused;
    }
    if (stack.options.memory == convlstm::Memory::kRecompute && needs_gradients(inputs)) {
      convlstm::cuda::leave_notice(convlstm::cuda::Topic::kNoRecomputation,
                                   "the fused CUDA kernels were not chosen for one of its layers");
    }
    return run_unfused(shape, inputs);
  }

  Tensor reverse(const Tensor& series) const {
    if (!series.defined()) return {};
    if (lengths.empty()) return series.flip(1);
    const Sizes sizes = series.sizes();
    Sizes frames(sizes.begin() + 1, sizes.end());
    frames[0] *= sizes[0];
    const Tensor order = series.new_indices(convlstm::reversed_frames(lengths, sizes[1]));
    return series.reshape(frames).index_select(0, order).reshape(sizes);
  }

  static Tensor join(const Tensor& first, const Tensor& second, Index dim) {
    return first.defined() ? cat({first, second}, dim) : Tensor();
  }

  Tensor drop(const Tensor& series) const {
    return stack.dropout > 0 ? series.dropout(stack.dropout) : series;
  }
};

// The runner of batching.h.
struct Runner {
  const Stack& stack;

  StackOutputs run(const Tensor& x, const std::vector<State>& states, const Sizes& lengths) const {
    const Operations operations{stack, states, lengths};
    StackOutputs result;
    for (const Outputs& out : run_layers(operations, stack.layers.size(), stack.returns, x)) {
      result.y.push_back(out.y);
      result.states.push_back({out.h, out.c});
    }
    return result;
  }

  Index chunk(const Tensor& x, const std::vector<State>& states) const {
    if (stack.returns == Returns::kAll) return x.size(1);
    Index widest = 1;
    for (std::size_t i = 0; i < stack.layers.size(); ++i) {
      const Layer& layer = stack.layers[i];
      if (layer.directions.size() > 1 ||
          needs_gradients(layer_inputs(x, states[i], layer.directions[0]))) {
        return x.size(1);
      }
      const auto shape =
          convlstm::layer_shape(layer.directions[0].weight.sizes(), {}, {}, x.sizes());
      widest = std::max(widest, shape.batch * shape.state_size());
    }
    return convlstm::streamed_steps(widest);
  }

  static Tensor indices(const Sizes& values, const Tensor& like) {
    return like.new_indices(values);
  }
};

void check_shape(const std::string& name, const Tensor& tensor, const Sizes& sizes) {
  if (tensor.defined() && tensor.sizes() != sizes) {
    throw InputError(name, " must have shape ", convlstm::sizes_text(sizes), ", not ",
                     convlstm::sizes_text(tensor.sizes()), ".");
  }
}

// The kernels index raw memory, and the core checks only how many elements each view has.
void check_call(const Stack& stack, const Tensor& x, bool has_time,
                const std::vector<State>& states) {
  const Sizes first = stack.layers.at(0).directions.at(0).weight.sizes();
  Index channels = 0;  // of the layer before
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const Layer& layer = stack.layers[i];
    const std::string owner = concatenate("Layer ", i + 1, "'s ");
    Sizes weight = layer.directions.at(0).weight.sizes();
    convlstm::check_layer_sizes(i, weight, first.size(), layer.dilation, stack.circular);
    if (i == 0) convlstm::check_input_sizes(x.sizes(), has_time, first);
    const Index hidden = hidden_size(layer);
    if (i > 0) weight[1] = channels + hidden;
    for (const Parameters& parameters : layer.directions) {
      if (!parameters.weight.defined()) throw InputError(owner, "reverse weight is missing.");
      check_shape(owner + "weight", parameters.weight, weight);
      check_shape(owner + "bias", parameters.bias, {weight[0]});
      check_shape(owner + "peephole", parameters.peephole, {kernels::kPeepholes, hidden});
    }

    channels = hidden * static_cast<Index>(layer.directions.size());
    Sizes state = x.sizes();
    if (has_time) state.erase(state.begin() + 1);
    state[1] = channels;
    const std::string name = has_time ? owner + "state " : "The state ";
    check_shape(name + "`h`", states.at(i).h, state);
    check_shape(name + "`c`", states.at(i).c, state);
  }
}

}  // namespace

StackOutputs run_stack(const Stack& stack, const Tensor& x, std::vector<State> states,
                       const Sizes& lengths) {
  states.resize(stack.layers.size());
  check_call(stack, x, true, states);
  const auto is_valid = [&](Index length) { return length >= 1 && length <= x.size(1); };
  if (!lengths.empty() && (static_cast<Index>(lengths.size()) != x.size(0) ||
                           !std::all_of(lengths.begin(), lengths.end(), is_valid))) {
    throw InputError("`lengths` must have a value from 1 to ", x.size(1), " for each of the ",
                     x.size(0), " samples, but has ", lengths.size(), ", up to ",
                     *std::max_element(lengths.begin(), lengths.end()), ".");
  }
  return convlstm::run_batch(Runner{stack}, x, std::move(states), lengths);
}

State run_cell(Stack stack, const Tensor& x, const State& state) {
  check_call(stack, x, false, {state});
  Sizes one_step = x.sizes();
  one_step.insert(one_step.begin() + 1, 1);
  stack.returns = Returns::kNone;
  return Runner{stack}.run(x.reshape(one_step), {state}, {}).states[0];
}

}  // namespace torchmem::lantern
