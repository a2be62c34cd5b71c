#include "core/memory/cuda/pool.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

namespace torchmem::memory::cuda {
namespace {

using Lock = std::lock_guard<std::mutex>;

constexpr std::size_t kAllBlocks = 0;  // the aggregate of the small and the large pool

}  // namespace

CudaPool::CudaPool(c10::cuda::CUDACachingAllocator::CUDAAllocator& allocator,
                   c10::DeviceIndex index)
    : allocator_(allocator), index_(index), last_used_{0, steady_seconds()} {}

Usage CudaPool::read() {
  const auto stats = allocator_.getDeviceStats(index_);
  return {stats.allocated_bytes[kAllBlocks].current,
          stats.reserved_bytes[kAllBlocks].current,
          limit_,
          stats.reserved_bytes[kAllBlocks].freed,
          stats.inactive_split_bytes[kAllBlocks].current,
          stats.num_alloc_retries};
}

Usage CudaPool::usage() {
  const Lock lock(mutex_);
  // Frees do not pass through this class, so draining happens whenever someone looks.
  if (draining_) allocator_.emptyCache();
  return read();
}

Capacity CudaPool::capacity() {
  const c10::cuda::CUDAGuard guard(index_);
  std::size_t free = 0;
  std::size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return {static_cast<Bytes>(free), static_cast<Bytes>(total)};
}

Bytes CudaPool::take_peak() {
  const Lock lock(mutex_);
  const Bytes allocated = read().allocated;
  return std::max(std::exchange(peak_, allocated), allocated);
}

c10::DataPtr CudaPool::allocate(Bytes size) {
  {
    const Lock lock(mutex_);
    if (std::exchange(draining_, false)) allocator_.emptyCache();
  }
  c10::DataPtr data = allocator_.allocate(size);
  const Lock lock(mutex_);
  const Usage now = read();
  peak_ = std::max(peak_, now.allocated);
  if (now.reserved < reserved_) grew_for_ = 0;
  if (now.reserved != reserved_) grew_for_ = std::max(grew_for_, now.allocated);
  reserved_ = now.reserved;
  if (2 * now.allocated >= grew_for_) last_used_ = {step_, steady_seconds()};
  return data;
}

void CudaPool::set_limit(Bytes limit) {
  const Lock lock(mutex_);
  if (limit == limit_) return;
  const c10::cuda::CUDAGuard guard(index_);
  if (limit_ == kNoLimit) fraction_before_limit_ = allocator_.getMemoryFraction(index_);
  // Half a byte more, as LibTorch rounds the product down.
  const double share = (static_cast<double>(limit) + 0.5) / static_cast<double>(capacity().total);
  allocator_.setMemoryFraction(limit == kNoLimit ? fraction_before_limit_ : std::min(share, 1.0),
                               index_);
  limit_ = limit;
  // The fraction only refuses new segments.
  if (read().reserved > limit) allocator_.emptyCache();
}

void CudaPool::start_step(std::int64_t step) {
  const Lock lock(mutex_);
  step_ = step;
}

void CudaPool::release() {
  const Lock lock(mutex_);
  draining_ = true;
  allocator_.emptyCache();
}

void CudaPool::release_idle(const Moment& cutoff) {
  const Lock lock(mutex_);
  if (last_used_.step >= cutoff.step && last_used_.seconds >= cutoff.seconds) return;
  allocator_.emptyCache();
  last_used_ = {step_, steady_seconds()};
}

}  // namespace torchmem::memory::cuda
