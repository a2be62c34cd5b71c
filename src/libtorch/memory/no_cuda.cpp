#include "lantern/counters/cuda.h"
#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory::cuda {

void attach(Manager& /*manager*/) {}

Pool* find_card(Manager& manager, int index) { return lantern::find_counted_card(manager, index); }

void copy_and_wait(void* /*to*/, const void* /*from*/, Bytes /*size*/, c10::Device /*card*/) {
  throw std::runtime_error("this build has no CUDA allocator of its own");
}

}  // namespace torchmem::memory::cuda
