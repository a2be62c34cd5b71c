// Activation checkpoints. Between begin() and end(), every operation that this thread sends through
// LibTorch's dispatcher is written on a tape, and what autograd saves is then dropped. Backward
// replays the tape. Whatever the tape cannot reproduce is kept instead.
#pragma once

#include <ATen/core/TensorBody.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <functional>
#include <memory>

namespace torchmem::checkpoint {

class Region;

// LibTorch sets this key aside for extensions. It comes after autograd and autocast, so the tape
// has the operations that really ran, casts included.
inline constexpr c10::DispatchKey kKey = c10::DispatchKey::Fake;

// These nest.
void begin();
void end();

// While it lives, this thread's operations pass unrecorded.
class Pause {
  const c10::impl::ExcludeDispatchKeyGuard guard_{kKey};
};

// The innermost one of this thread, or null.
std::shared_ptr<Region> open_region();

// Returns compute(inputs), which may write to its results through raw pointers, but not to the
// inputs. In a checkpoint it becomes one operation, so it has to own all else that it uses.
using Tensors = std::vector<at::Tensor>;
Tensors as_one_operation(const std::function<Tensors(const Tensors&)>& compute,
                         const Tensors& inputs);

}  // namespace torchmem::checkpoint
