#include "core/memory/cuda_support.h"

namespace torchmem::memory::cuda {

void attach(Manager& /*manager*/) {}

std::optional<c10::Device> open_device(c10::DeviceIndex /*index*/) { return std::nullopt; }

}  // namespace torchmem::memory::cuda
