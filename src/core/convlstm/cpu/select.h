// Picks the CPU's algorithm for a layer.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/options.h"
#include "core/kernels/cpu_kernels.h"

namespace torchmem::convlstm::cpu {

// What the host has to offer.
struct Resources {
  int threads = 1;             // the caller's own included
  bool has_aten = false;       // a backend of the host's, on ATen's convolutions
  Type type = Type::kFloat32;  // of its x, h and y; any but float64
};

// Throws InputError unless `isa` is "auto" or a build that this processor can run.
const kernels::CpuKernels& find_kernels(const std::string& isa);

// Null stands for the host's backend, so it needs `has_aten`; without that, Convolution::kAten is
// an InputError. A 16-bit layer goes to the host only under that option. Where Winograd would be
// chosen, `x` and `h` are first searched for values too large for it. Leave out one that is known
// to be small, such as another layer's output.
std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const Options& options,
                                              const Resources& resources, const View& x = {},
                                              const View& h = {});

}  // namespace torchmem::convlstm::cpu
