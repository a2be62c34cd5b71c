// Returns the free pages of an allocator that cannot be asked to.
//
// LibTorch for Windows has mimalloc inside, which keeps freed pages for a while and exports no call
// to purge them. The resident size then says nothing of what a collection has left. But an
// allocator hands such pages out first, and whoever holds them may discard them.
#pragma once

#include <functional>
#include <memory>

#include "core/memory/types.h"

namespace torchmem::memory {

// It gives a block that it has not touched, or null if it has none.
using Allocate = std::function<std::shared_ptr<void>(Bytes)>;

// Whether a large block stays resident once it is freed and malloc is trimmed.
bool keeps_free_pages(const Allocate& allocate);

void purge_free_pages(const Allocate& allocate);

}  // namespace torchmem::memory
