// The ConvLSTM as users see it: a stack of layers over a batch of sequences.
#pragma once

#include "libtorch/convlstm/layer.h"
#include "libtorch/convlstm/prepared_weights.h"

namespace torchmem::convlstm {

struct Layer {
  // One direction, or two. The second reads each sequence from its end, and its channels follow
  // the first's in outputs and states.
  std::vector<Parameters> directions;
  std::vector<Index> dilation;  // for each axis; empty for ones
};

struct Stack {
  std::vector<Layer> layers;
  std::vector<bool> circular;  // for each axis; empty for zero padding
  double dropout = 0;          // on what each layer passes to the next
  Returns returns = Returns::kAll;
  Options options;
  std::shared_ptr<PreparedWeights> prepared;    // null prepares the weights at each call
  const generic::GateKernels* gates = nullptr;  // forces the generic backend, with these
};

struct State {
  at::Tensor h, c;  // (batch, hidden, grid...); undefined for zeros
};

struct StackOutputs {
  std::vector<at::Tensor> y;  // for each layer; undefined where not returned
  std::vector<State> states;
  std::vector<std::string> backends;  // the name of the one that ran each layer
};

// `x` is (batch, time, channel, grid...). `states` has one entry for each layer, or none; `lengths`
// one for each sample, or none. Throws InputError.
StackOutputs run_stack(const Stack& stack, const at::Tensor& x, std::vector<State> states = {},
                       const std::vector<Index>& lengths = {});

// One step of a stack of one layer. `x` is (batch, channel, grid...).
State run_cell(const Stack& stack, const at::Tensor& x, const State& state);

// The sizes of one direction of one layer, for input of sizes (batch, time, channel, grid...).
LayerShape layer_shape(const Stack& stack, std::size_t layer, at::IntArrayRef input);

}  // namespace torchmem::convlstm
