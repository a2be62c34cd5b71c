#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include <map>

#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory::cuda {
namespace {

// Pinning a smaller block takes longer than it saves.
constexpr Bytes kSmallestPinned = 64 * kKiB;

// That of the current card.
cudaStream_t copy_stream() {
  static std::mutex mutex;
  static auto* const streams = new std::map<c10::DeviceIndex, cudaStream_t>;
  const std::lock_guard<std::mutex> lock(mutex);
  cudaStream_t& stream = (*streams)[c10::cuda::current_device()];
  if (stream == nullptr) C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

class CardLink final : public HostLink {
 public:
  CardLink(c10::Device card, void* block, Bytes size) : card_(card) {
    const c10::cuda::CUDAGuard guard(card_);
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&copied_, cudaEventDisableTiming));
    if (size < kSmallestPinned) return;
    // A block that cannot be pinned is copied all the same, while the host waits.
    if (cudaHostRegister(block, size, cudaHostRegisterDefault) == cudaSuccess) {
      pinned_ = block;
    } else {
      C10_CUDA_CLEAR_ERROR();
    }
  }

  ~CardLink() override {
    unpin();
    C10_CUDA_CHECK_WARN(cudaEventDestroy(copied_));
  }

  void start_copy(void* to, const void* from, Bytes size) override {
    const c10::cuda::CUDAGuard guard(card_);
    cudaStream_t own = copy_stream();
    C10_CUDA_CHECK(cudaEventRecord(copied_, c10::cuda::getCurrentCUDAStream()));
    C10_CUDA_CHECK(cudaStreamWaitEvent(own, copied_, 0));
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, own));
    C10_CUDA_CHECK(cudaEventRecord(copied_, own));
  }

  void make_card_wait() override {
    const c10::cuda::CUDAGuard guard(card_);
    C10_CUDA_CHECK_WARN(cudaStreamWaitEvent(c10::cuda::getCurrentCUDAStream(), copied_, 0));
  }

  void unpin() override {
    C10_CUDA_CHECK_WARN(cudaEventSynchronize(copied_));
    if (pinned_ != nullptr) C10_CUDA_CHECK_WARN(cudaHostUnregister(pinned_));
    pinned_ = nullptr;
  }

 private:
  const c10::Device card_;
  cudaEvent_t copied_ = nullptr;
  void* pinned_ = nullptr;
};

}  // namespace

std::unique_ptr<HostLink> link_to_card(c10::Device card, void* block, Bytes size) {
  return std::make_unique<CardLink>(card, block, size);
}

}  // namespace torchmem::memory::cuda
