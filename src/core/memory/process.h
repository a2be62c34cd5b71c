// What each way into torch provides: src/libtorch/memory, or src/lantern/memory.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::memory {

// The process's one manager. The first call may put it in front of LibTorch's allocators and
// autograd engine. That cannot be undone, so this library must never be unloaded.
Manager& manager();

// A pool for the card of this index, or for the current one if it is negative. Null where there is
// no such card. It opens no context.
Pool* find_card(int index);

// Has R torch's allocators call the manager now and then, until R torch installs its own callback
// again. Exact allocators need no such thing.
void sample_requests();

// Collects through the R hooks of at::Tensors, one for each kind of collection. R torch runs them
// on the main thread whichever thread of backward calls them. Empty where the allocator is R
// torch's, which collects by itself.
Collect collect_through_hooks(const std::vector<const void*>& tensors);

}  // namespace torchmem::memory
