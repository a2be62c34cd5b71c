// The ConvLSTM as users see it, on a GPU or for float32 on the CPU: a stack of layers over a batch
// of sequences.
#pragma once

#include "lantern/layer.h"

namespace torchmem::lantern {

struct Parameters {
  Tensor weight, bias, peephole;
};

struct Layer {
  std::vector<Parameters> directions;  // one, or two
  Sizes dilation;                      // for each axis; empty for ones
};

struct Stack {
  std::vector<Layer> layers;
  std::vector<bool> circular;  // for each axis; empty for zero padding
  double dropout = 0;          // on what each layer passes to the next
  convlstm::Returns returns = convlstm::Returns::kAll;
  convlstm::Options options;
  int threads = 1;
};

struct State {
  Tensor h, c;  // undefined for zeros
};

struct StackOutputs {
  std::vector<Tensor> y;  // for each layer; undefined where not returned
  std::vector<State> states;
};

// `x` is (batch, time, channel, grid...). `states` has one entry for each layer, or none; `lengths`
// one for each sample, or none. Throws InputError.
StackOutputs run_stack(const Stack& stack, const Tensor& x, std::vector<State> states,
                       const Sizes& lengths);

// One step of a stack of one layer. `x` is (batch, channel, grid...).
State run_cell(Stack stack, const Tensor& x, const State& state);

}  // namespace torchmem::lantern
