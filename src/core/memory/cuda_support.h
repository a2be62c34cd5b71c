// The memory layer's view of CUDA: cuda/ implements it, or no_cuda.cpp in a build without.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::memory::cuda {

// Puts `manager` in front of LibTorch's CUDA allocator, whether or not CUDA has started.
void attach(Manager& manager);

// Makes a device known to the manager, starting CUDA if need be. A negative index means the current
// device. Gives nothing where there is no such device.
std::optional<c10::Device> open_device(c10::DeviceIndex index);

}  // namespace torchmem::memory::cuda
