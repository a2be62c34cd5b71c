// Refuses calls that the kernels could not run. They index raw memory and check nothing themselves.
#pragma once

#include "libtorch/convlstm/stack.h"

namespace torchmem::convlstm {

// Whether autocast decides the dtype of convolutions with this tensor.
bool under_autocast(const at::Tensor& tensor);

// Throws InputError unless the stack is sound, and takes input of these sizes.
void check_sizes(const Stack& stack, at::IntArrayRef x, bool has_time);

// Throws InputError. `has_time` is false for a single step, whose `x` has no time dimension.
void check_call(const Stack& stack, const at::Tensor& x, bool has_time,
                const std::vector<State>& states, const std::vector<Index>& lengths);

}  // namespace torchmem::convlstm
