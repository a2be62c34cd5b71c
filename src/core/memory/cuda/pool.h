// One GPU's share of LibTorch's caching allocator.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <mutex>

#include "core/memory/pool.h"

namespace torchmem::memory::cuda {

class CudaPool final : public Pool {
 public:
  CudaPool(c10::cuda::CUDACachingAllocator::CUDAAllocator& allocator, c10::DeviceIndex index);

  c10::Device device() const override { return {c10::kCUDA, index_}; }
  Usage usage() override;
  Capacity capacity() override;
  Bytes take_peak() override;
  // On the current device, which must be this one.
  c10::DataPtr allocate(Bytes size) override;
  void set_limit(Bytes limit) override;
  void set_caching(bool /*on*/) override {}  // LibTorch always caches
  void start_step(std::int64_t step) override;
  void release() override;
  void release_idle(const Moment& cutoff) override;
  bool overcommits() const override { return false; }

 private:
  Usage read();

  c10::cuda::CUDACachingAllocator::CUDAAllocator& allocator_;
  const c10::DeviceIndex index_;

  std::mutex mutex_;  // guards what follows, and is never held while allocating
  Bytes peak_ = 0;
  Bytes limit_ = kNoLimit;
  double fraction_before_limit_ = 1;
  std::int64_t step_ = 0;
  bool draining_ = false;
  // The cache can only be emptied whole. It counts as in use while demand keeps reaching half of
  // the most that it has grown for.
  Bytes reserved_ = 0;
  Bytes grew_for_ = 0;
  Moment last_used_;
};

}  // namespace torchmem::memory::cuda
