// Refuses calls that the kernels could not run. They index raw memory and check nothing themselves.
// All of these throw InputError.
#pragma once

#include "core/convlstm/op/tensors.h"
#include "core/error.h"

namespace torchmem::convlstm::op {

template <class Tensor>
void check_tensor(const std::string& name, const Tensor& tensor, const Sizes& sizes,
                  const Tensor& weight, bool is_cell = false) {
  if (!tensor.defined()) return;
  Adapter<Tensor>::check_like(name, tensor, weight, is_cell);
  if (const Sizes found = Adapter<Tensor>::sizes(tensor); found != sizes) {
    throw InputError(name, " must have shape ", sizes_text(sizes), ", not ", sizes_text(found),
                     ".");
  }
}

inline std::string layers_own(std::size_t layer) {
  return "Layer " + std::to_string(layer + 1) + "'s ";
}

template <class Tensor>
void check_layer(const Stack<Tensor>& stack, std::size_t index) {
  const Layer<Tensor>& layer = stack.layers[index];
  const std::string owner = layers_own(index);
  const Tensor& first = stack.layers[0].directions.at(0).weight;
  const LayerSizes sizes = layer.sizes();
  check_layer_sizes(index, sizes, Adapter<Tensor>::sizes(first).size(), stack.circular);
  const Index hidden = sizes.hidden();
  Sizes weight = sizes.weight;
  if (index > 0) weight[1] = stack.layers[index - 1].output_channels() + hidden;
  for (const Parameters<Tensor>& parameters : layer.directions) {
    if (!parameters.weight.defined()) throw InputError(owner, "reverse weight is missing.");
    check_tensor(owner + "weight", parameters.weight, weight, first);
    check_tensor(owner + "bias", parameters.bias, {kernels::kColumns * hidden}, first);
    check_tensor(owner + "peephole", parameters.peephole, {kernels::kPeepholes, hidden}, first);
    if (parameters.peephole.defined() && !traits_of(layer.cell).has_peepholes) {
      throw InputError(owner, "cell takes no peepholes.");
    }
  }
}

// `has_time` is false for a single step, whose `x` has no time dimension.
template <class Tensor>
void check_call(const Stack<Tensor>& stack, const Tensor& x, bool has_time,
                const std::vector<State<Tensor>>& states, const Sizes& lengths) {
  if (!x.defined()) throw InputError("`x` must be a tensor, not an undefined one.");
  if (stack.layers.empty()) throw InputError("The model must have at least one layer, not none.");
  for (std::size_t i = 0; i < stack.layers.size(); ++i) check_layer(stack, i);
  const Tensor& weight = stack.layers[0].directions[0].weight;
  Sizes sizes = Adapter<Tensor>::sizes(x);
  check_input_sizes(sizes, has_time, stack.layers[0].sizes());
  Adapter<Tensor>::check_like("`x`", x, weight, false);
  check_input_lengths(lengths, sizes);

  if (!states.empty() && states.size() != stack.layers.size()) {
    throw InputError("`state` must have one state for each of the ", stack.layers.size(),
                     " layers, not ", states.size(), ".");
  }
  if (!has_time) sizes.insert(sizes.begin() + 1, 1);
  const std::vector<LayerShape> shapes = stack.shapes(sizes);
  for (std::size_t i = 0; i < states.size(); ++i) {
    sizes = shapes[i].with_grid({shapes[i].batch, stack.layers[i].output_channels()});
    const std::string owner = has_time ? layers_own(i) + "state " : "The state ";
    check_tensor(owner + "`h`", states[i].h, sizes, weight);
    check_tensor(owner + "`c`", states[i].c, sizes, weight, true);
  }
}

}  // namespace torchmem::convlstm::op
