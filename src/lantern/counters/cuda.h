// The GPUs' memory, read from LibTorch's own counters through lantern. It serves the portable
// build, and a full build that found no CUDA headers.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::lantern {

// Makes every card known to `manager`, and returns one of them: the current one for a negative
// index, and null if there is no such card. It opens no context.
memory::Pool* find_counted_card(memory::Manager& manager, int index);

}  // namespace torchmem::lantern
