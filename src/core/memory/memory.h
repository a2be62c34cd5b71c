// The process's one memory manager.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::memory {

// The first call puts it in front of LibTorch's allocators, which go on serving every request
// until manage() is called. That cannot be undone, so this library must never be unloaded.
Manager& manager();

// A device that the manager knows, from "cpu", "cuda" or "cuda:1". The empty name stands for the
// current CUDA device where there is one, and else the CPU. Throws InputError.
c10::Device find_device(const std::string& name);

}  // namespace torchmem::memory
