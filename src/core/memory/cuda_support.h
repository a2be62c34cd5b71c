// The memory layer's view of CUDA: cuda/ implements it, or no_cuda.cpp in a build without.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::memory::cuda {

// Puts `manager` in front of LibTorch's CUDA allocator, whether or not CUDA has started.
void attach(Manager& manager);

// The current device, starting CUDA if need be; nothing where there is no CUDA to manage.
std::optional<c10::Device> current_device();

}  // namespace torchmem::memory::cuda
