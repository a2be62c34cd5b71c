// One GPU's share of LibTorch's caching allocator.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <mutex>

#include "libtorch/memory/requests.h"

namespace torchmem::memory::cuda {

class CudaPool;

// What the cards have in common. LibTorch can only empty all their caches together.
struct Cards {
  c10::cuda::CUDACachingAllocator::CUDAAllocator& allocator;
  std::mutex mutex{};  // guards the pools' fields too, and is never held while allocating
  std::vector<CudaPool*> pools{};
};

class CudaPool final : public AllocatingPool {
 public:
  CudaPool(Cards& cards, c10::DeviceIndex index);

  Usage usage() override;
  // What is free stays unknown until the card is in use, as asking would open a context on it.
  Capacity capacity() override;
  Bytes take_peak() override;
  // On the current device, which must be this one.
  c10::DataPtr allocate(Bytes size) override;
  void set_limit(Bytes limit) override;
  void start_step(std::int64_t step) override;
  void release() override;
  void release_idle(const Moment& cutoff) override;

 private:
  Usage read();
  bool is_in_use();
  bool has_cache();
  bool is_idle(const Moment& cutoff) const;
  void drain();
  void apply_limit();

  Cards& cards_;
  const c10::DeviceIndex index_;

  Bytes peak_ = 0;
  Bytes limit_ = kNoLimit;
  Bytes applied_limit_ = kNoLimit;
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
