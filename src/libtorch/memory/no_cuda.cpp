#include "lantern/counters/cuda.h"
#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory::cuda {

void attach(Manager& /*manager*/) {}

Pool* find_card(Manager& manager, int index) { return lantern::find_counted_card(manager, index); }

std::unique_ptr<HostLink> link_to_card(c10::Device /*card*/, void* /*block*/, Bytes /*size*/) {
  throw std::runtime_error("this build has no CUDA allocator of its own");
}

}  // namespace torchmem::memory::cuda
