#include "lantern/counters/cuda.h"
#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory::cuda {

void attach(Manager& /*manager*/) {}

Pool* find_card(Manager& manager, int index) { return lantern::find_counted_card(manager, index); }

}  // namespace torchmem::memory::cuda
