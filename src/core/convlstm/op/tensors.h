// The op on tensors. This folder is written once, as templates over the tensor type, and serves
// LibTorch's tensors and those behind lantern's handles.
//
// `Tensor` is undefined by default, and has these of at::Tensor's members and operators: defined,
// dim, size, is_cpu, requires_grad, alias, reshape, permute, narrow, unbind, flip, index_select,
// new_zeros, copy_, sigmoid, tanh, relu, and arithmetic with tensors and numbers.
#pragma once

#include <array>

#include "core/convlstm/sizes.h"
#include "core/convlstm/view.h"
#include "core/convlstm/wiring.h"

namespace torchmem::convlstm::op {

// Each tensor type specialises this, with static functions. The first four take undefined tensors.
//
//   sizes(tensor), to(tensor, type)
//   with_dense_frames(tensor, leading)   the tensor itself if view() can take it, and else a copy
//   view(tensor, leading)
//   type(tensor)
//   autocast_type(weight)                what autocast would make of it, if that is on
//   check_like(name, tensor, weight, is_cell)   throws InputError unless the two can meet
//   new_floats(sizes, device = "cpu"), indices(values, like)
//   cat(parts, dim), dropout(tensor, probability), convolve(image, weight, bias, padding, dilation)
//   pad(tensor, widths)                  with zeros before and after, from the last dimension back
//   is_grad_enabled()
//   differentiate(outputs, inputs, seeds)       gradients that have a graph of their own
//
// Its `Host` is a convlstm::Host for one pass, is made from the layer's weight, and also has
//
//   empty(sizes, type)
//   new_tape(size, type)                 a vector of at least that size
template <class Tensor>
struct Adapter;

template <class Tensor>
struct Parameters {
  Tensor weight;    // (gates x hidden, inputs + hidden, kernel...)
  Tensor bias;      // (4 hidden), for each of the cell's columns, or undefined
  Tensor peephole;  // (3, hidden), or undefined
};

template <class Tensor>
struct Layer {
  // One direction, or two. The second reads each sequence from its end, and its channels follow
  // the first's in outputs and states.
  std::vector<Parameters<Tensor>> directions;
  Sizes dilation = {}, strides = {};  // for each axis; empty for ones
  CellSpec cell = {};

  LayerSizes sizes() const {
    return {Adapter<Tensor>::sizes(directions.at(0).weight), dilation, strides, cell};
  }
  Index output_channels() const { return sizes().hidden() * static_cast<Index>(directions.size()); }
};

template <class Tensor>
struct Stack {
  std::vector<Layer<Tensor>> layers;
  std::vector<bool> circular;  // for each axis; empty for zero padding
  Dropout dropout;
  Returns returns = Returns::kAll;
  Options options;

  // `x` is (batch, time, channel, grid...).
  std::vector<LayerShape> shapes(const Sizes& x) const {
    std::vector<LayerSizes> sizes;
    sizes.reserve(layers.size());
    for (const Layer<Tensor>& layer : layers) sizes.push_back(layer.sizes());
    return layer_shapes(sizes, circular, x);
  }
};

// (batch, hidden, grid...); undefined for zeros. A cell that carries its output has no `c`.
template <class Tensor>
struct State {
  Tensor h, c;
};

template <class Tensor>
struct StackOutputs {
  std::vector<Tensor> y;  // for each layer; undefined where not returned
  std::vector<State<Tensor>> states;
};

// The inputs of one direction of one layer, or their gradients. `x` is (batch, steps, inputs,
// grid...), and only it and the weight must be defined. The mask is that of recurrent dropout.
enum Input : std::uint8_t { kX, kH, kC, kWeight, kBias, kPeephole, kMask, kInputs };
template <class Tensor>
using Inputs = std::array<Tensor, kInputs>;
using Wanted = std::array<bool, kInputs>;

template <class Tensor>
Inputs<Tensor> layer_inputs(const Tensor& x, const State<Tensor>& state,
                            const Parameters<Tensor>& parameters, const Tensor& mask = {}) {
  return {x, state.h, state.c, parameters.weight, parameters.bias, parameters.peephole, mask};
}

template <class Tensor>
Wanted requiring_gradients(const Inputs<Tensor>& inputs) {
  Wanted wanted{};
  for (int i = 0; i < kInputs; ++i) wanted[i] = inputs[i].defined() && inputs[i].requires_grad();
  return wanted;
}

inline bool wants_parameters(const Wanted& wanted) {
  return wanted[kWeight] || wanted[kBias] || wanted[kPeephole];
}

// Whether autograd will ask for a gradient of any of `inputs`.
template <class Tensor>
bool needs_gradients(const Inputs<Tensor>& inputs) {
  return Adapter<Tensor>::is_grad_enabled() && requiring_gradients(inputs) != Wanted{};
}

// Those of `values` whose input is defined, as an autograd node takes no undefined inputs.
template <class Tensor>
std::vector<Tensor> where_defined(const Inputs<Tensor>& inputs, const Inputs<Tensor>& values) {
  std::vector<Tensor> found;
  for (int i = 0; i < kInputs; ++i) {
    if (inputs[i].defined()) found.push_back(values[i]);
  }
  return found;
}

}  // namespace torchmem::convlstm::op
