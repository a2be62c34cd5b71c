// The memory layer's view of CUDA: cuda/ implements it, or no_cuda.cpp in a build without.
#pragma once

#include <c10/core/Device.h>

#include "core/memory/manager.h"

namespace torchmem::memory::cuda {

// Puts `manager` in front of LibTorch's CUDA allocator, whether or not CUDA has started.
void attach(Manager& manager);

// Makes a card known to the manager, without opening a context on it. A negative index means the
// current one. Null where there is no such card.
Pool* find_card(Manager& manager, int index);

// Between main memory and this card, in either direction, after the work on its current stream.
void copy_and_wait(void* to, const void* from, Bytes size, c10::Device card);

}  // namespace torchmem::memory::cuda
