// The process's one memory manager, in front of LibTorch's allocators.
#pragma once

#include <c10/core/Device.h>

#include "core/memory/process.h"

namespace torchmem::memory {

// Throws InputError for a device whose memory is not counted.
Pool& pool_of(c10::Device device);

// As much of `wanted` as the device and its limit have left.
Bytes headroom(c10::Device device, Bytes wanted);

}  // namespace torchmem::memory
