// The op of core/convlstm/op/stack.h, on lantern's tensors. They are in float32 or a 16-bit type.
#pragma once

#include "lantern/adapter.h"

namespace torchmem::lantern {

struct Stack : op::Stack<Tensor> {
  int threads = 1;
};

op::StackOutputs<Tensor> run_stack(const Stack& stack, const Tensor& x, std::vector<State> states,
                                   const Sizes& lengths);
State run_cell(const Stack& stack, const Tensor& x, const State& state);

}  // namespace torchmem::lantern
