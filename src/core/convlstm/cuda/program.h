// The fused kernels of one layer.
#pragma once

#include "core/convlstm/cuda/tiling.h"

namespace torchmem::convlstm::cuda {

using torchmem::cuda::Device;
using torchmem::cuda::Kernel;
using torchmem::cuda::KernelSource;

// Inference needs only those before kPackBackward.
enum Routine : std::uint8_t {
  kCopyValues,
  kCopyStates,
  kPackForward,
  kStepForward,
  kPackBackward,
  kStepBackward,
  kPackInput,
  kInputGradient,
  kWeightGradient,
  kAddSplits,
  kPeepholeGradients,
  kRoutines
};

KernelSource source_of(const Tilings& tilings, Routine routine);

struct Program {
  Tilings tilings;
  // A dry run needs neither of these.
  Device* device = nullptr;
  std::vector<Kernel> kernels;  // by Routine
};

// Compiles and loads all that such a layer can launch, so that backward has nothing left to fail
// at. Throws cuda::Failure.
Program load_program(Device& device, const Tilings& tilings, bool trains);

}  // namespace torchmem::convlstm::cuda
