// The backend for every device and dtype: ATen convolves, and a GateKernels does the rest.
#pragma once

#include "core/convlstm/backend.h"
#include "libtorch/convlstm/generic/gates.h"

namespace torchmem::convlstm::generic {

// Its views and its host's blocks must be those of views.h and tensor_host.h.
std::shared_ptr<const Backend> make_backend(const LayerShape& shape, Type type, bool on_cpu,
                                            GateKernels gates);

}  // namespace torchmem::convlstm::generic
