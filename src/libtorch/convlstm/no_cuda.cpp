#include "libtorch/convlstm/generic/gates.h"

namespace torchmem::convlstm::generic {

GateKernels cuda_gates() { return tensor_gates(); }

}  // namespace torchmem::convlstm::generic
