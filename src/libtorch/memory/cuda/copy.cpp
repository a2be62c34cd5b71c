#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory::cuda {

void copy_and_wait(void* to, const void* from, Bytes size, c10::Device card) {
  const c10::cuda::CUDAGuard guard(card);
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  C10_CUDA_CHECK(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream));
  stream.synchronize();
}

}  // namespace torchmem::memory::cuda
