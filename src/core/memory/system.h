// What the operating system says about main memory. Each figure is kUnknown where it does not say.
#pragma once

#include "core/memory/types.h"

namespace torchmem::memory {

// It allows for a container's limit.
Capacity system_memory();

// What this process takes from the system. On a Mac that includes the GPU's share.
Bytes resident_bytes();

// Returns the free pages inside malloc's heap, which it otherwise keeps: gigabytes of them, after a
// loop that ran unmanaged.
void trim_heap();

// Gives whole pages of the caller's own back to the system. They stay usable, with any contents.
void discard_pages(void* data, Bytes size);

}  // namespace torchmem::memory
