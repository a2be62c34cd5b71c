// Picks the CPU's algorithm for a layer.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/cpu/winograd/accuracy.h"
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

// How much Winograd may amplify the rounding errors of a call on these values. They are read only
// where it could be chosen.
Index allowed_amplification(const LayerShape& shape, const Options& options,
                            const Resources& resources, const winograd::Operands& operands);

// Null stands for the host's backend, so it needs `has_aten`; without that, Convolution::kAten is
// an InputError. A 16-bit layer goes to the host only under that option. The default of `allowed`
// suits values of ordinary size.
std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const Options& options,
                                              const Resources& resources,
                                              Index allowed = winograd::kMostAmplification);

}  // namespace torchmem::convlstm::cpu
