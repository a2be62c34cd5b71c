// Faulting in small pages can take longer than filling them. Only Linux takes this advice.
#pragma once

#include <cstdint>

namespace torchmem {

// For memory that was mapped for this block alone.
void advise_huge_pages(void* data, std::int64_t bytes);

// For a block from any allocator. In malloc's heap the advice would outlive the block, so it does
// nothing unless malloc always maps blocks of that size, or the heaps are advised anyway.
void advise_if_mapped(void* data, std::int64_t bytes);

// For all of glibc's heaps as they are now, whose free pages malloc_trim() returns and the next
// step then needs again. `false` takes the advice back. It does nothing unless the system waits for
// advice.
void advise_heaps(bool huge);

}  // namespace torchmem
