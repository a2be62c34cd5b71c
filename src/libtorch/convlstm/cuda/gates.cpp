#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "core/kernels/cuda/launch.h"
#include "libtorch/convlstm/generic/threaded_gates.h"

namespace torchmem::convlstm::generic {
namespace {

struct CudaLauncher {
  template <class Body>
  static void launch(const Body& body, kernels::LaunchGrid grid, at::Device device) {
    const c10::cuda::CUDAGuard guard(device);
    const cudaError_t status = kernels::launch(body, grid, c10::cuda::getCurrentCUDAStream());
    C10_CUDA_CHECK(status);
  }
};

}  // namespace

GateKernels cuda_gates() { return ThreadedGates<CudaLauncher>::table(); }

}  // namespace torchmem::convlstm::generic
