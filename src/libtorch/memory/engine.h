// An autograd engine of our own, which sees every backward pass begin and end, and every tensor
// that is saved for one.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::memory {

// Makes it LibTorch's default engine, for good.
void install_engine(Manager& manager);

// Whether this thread is working on a backward pass for which the host's main thread is waiting.
bool is_in_hosts_backward();

Activity autograd_activity();

}  // namespace torchmem::memory
