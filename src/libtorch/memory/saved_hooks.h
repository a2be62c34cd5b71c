// How autograd hands the tensors that it saves over to a checkpoint.
#pragma once

#include <torch/csrc/autograd/saved_variable_hooks.h>

namespace torchmem::memory {

// For one tensor that this thread is about to save. Null leaves it to autograd.
std::unique_ptr<torch::autograd::SavedVariableHooks> new_saved_hooks();

}  // namespace torchmem::memory
