// The op of core/convlstm/op/stack.h, on LibTorch's tensors.
#pragma once

#include "libtorch/convlstm/layer.h"

namespace torchmem::convlstm {

struct Stack : op::Stack<at::Tensor> {
  std::shared_ptr<PreparedWeights> prepared;    // null prepares the weights at each call
  const generic::GateKernels* gates = nullptr;  // forces the generic backend, with these
};

struct StackOutputs : op::StackOutputs<at::Tensor> {
  std::vector<std::string> backends;  // the name of the one that ran each layer
};

StackOutputs run_stack(const Stack& stack, const at::Tensor& x, std::vector<State> states = {},
                       const Sizes& lengths = {});
State run_cell(const Stack& stack, const at::Tensor& x, const State& state);

}  // namespace torchmem::convlstm
