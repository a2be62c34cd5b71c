// Has LibTorch's dispatcher show each operation to spilling, and then to an open checkpoint.
#pragma once

#include <ATen/core/function_schema.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace torchmem::memory {

// LibTorch sets this key aside for extensions. It comes after autograd and autocast, so it sees the
// operations that really run, casts included.
inline constexpr c10::DispatchKey kInterceptKey = c10::DispatchKey::Fake;

// Switches it on for this thread if either of the two needs it, and else off.
void update_interception();

bool is_written(const c10::Argument& argument);

}  // namespace torchmem::memory
