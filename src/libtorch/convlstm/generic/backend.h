// The backend for every device and dtype: ATen convolves, and a GateKernels does the rest.
#pragma once

#include "core/convlstm/backend.h"
#include "libtorch/convlstm/generic/gates.h"

namespace torchmem::convlstm::generic {

// `replayed_steps` is the length of the tape that backward makes for a group, or zero.
std::shared_ptr<const Backend> make_backend(const LayerShape& shape, GateKernels gates, bool on_cpu,
                                            Index replayed_steps);

}  // namespace torchmem::convlstm::generic
