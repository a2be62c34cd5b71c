// The process's one memory manager.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::memory {

// The first call puts it in front of LibTorch's allocators, which go on serving every request
// until manage() is called. That cannot be undone, so this library must never be unloaded.
Manager& manager();

}  // namespace torchmem::memory
