// Activation checkpoints. Between begin() and end(), every operation that this thread sends through
// LibTorch's dispatcher is written on a tape, and what autograd saves is then dropped. Backward
// replays the tape. Whatever the tape cannot reproduce is kept instead.
#pragma once

#include <ATen/core/TensorBody.h>

#include <functional>
#include <memory>

#include "core/function_ref.h"

namespace c10 {
class OperatorHandle;
struct IValue;
}  // namespace c10

namespace torchmem::checkpoint {

class Region;

// These nest.
void begin();
void end();

// Calls `proceed`, which runs the operator on the stack, and records that if a checkpoint is open.
void run_recorded(const c10::OperatorHandle& op, std::vector<c10::IValue>& stack,
                  FunctionRef<void()> proceed);

// The innermost one of this thread, or null.
std::shared_ptr<Region> open_region();

// Returns compute(inputs), which may write to its results through raw pointers, but not to the
// inputs. In a checkpoint it becomes one operation, so it has to own all else that it uses.
using Tensors = std::vector<at::Tensor>;
Tensors as_one_operation(const std::function<Tensors(const Tensors&)>& compute,
                         const Tensors& inputs);

}  // namespace torchmem::checkpoint
