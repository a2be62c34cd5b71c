#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "core/kernels/cuda/launch.h"

namespace torchmem::kernels {

template <class Body>
__global__ void run_body(const Body body) {
  body(static_cast<std::int64_t>(blockIdx.x) * blockDim.x + threadIdx.x,
       static_cast<std::int64_t>(gridDim.x) * blockDim.x);
}

template <class Body>
cudaError_t launch(const Body& body, LaunchGrid grid, cudaStream_t stream) {
  run_body<<<grid.blocks, grid.threads, 0, stream>>>(body);
  return cudaGetLastError();
}

#define TORCHMEM_WIDTH(Scalar, State, width)                                           \
  template cudaError_t launch(const ForwardThread<Scalar, State, width>&, LaunchGrid,  \
                              cudaStream_t);                                           \
  template cudaError_t launch(const BackwardThread<Scalar, State, width>&, LaunchGrid, \
                              cudaStream_t);
#define TORCHMEM_DTYPE(Scalar, State) \
  TORCHMEM_WIDTH(Scalar, State, 1) TORCHMEM_WIDTH(Scalar, State, kVectorWidth<State>)

TORCHMEM_DTYPE(float, float)
TORCHMEM_DTYPE(double, double)
TORCHMEM_DTYPE(c10::Half, float)
TORCHMEM_DTYPE(c10::BFloat16, float)

}  // namespace torchmem::kernels
