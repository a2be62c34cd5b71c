#include "libtorch/memory/cuda/pool.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

namespace torchmem::memory::cuda {
namespace {

using Lock = std::lock_guard<std::mutex>;

constexpr std::size_t kAllBlocks = 0;  // the aggregate of the small and the large pool

Capacity ask_card(c10::DeviceIndex index) {
  const c10::cuda::CUDAGuard guard(index);
  std::size_t free = 0;
  std::size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return {static_cast<Bytes>(free), static_cast<Bytes>(total)};
}

}  // namespace

CudaPool::CudaPool(Cards& cards, c10::DeviceIndex index)
    : AllocatingPool({"cuda:" + std::to_string(index)}),
      cards_(cards),
      index_(index),
      last_used_{0, steady_seconds()} {
  const Lock lock(cards.mutex);
  cards.pools.push_back(this);
}

Usage CudaPool::read() {
  const auto stats = cards_.allocator.getDeviceStats(index_);
  return {stats.allocated_bytes[kAllBlocks].current,
          stats.reserved_bytes[kAllBlocks].current,
          limit_,
          stats.reserved_bytes[kAllBlocks].freed,
          stats.inactive_split_bytes[kAllBlocks].current,
          stats.num_alloc_retries};
}

bool CudaPool::is_in_use() {
  const Usage now = read();
  return now.reserved > 0 || now.released > 0;
}

// Whether emptying the cache would return anything from this card.
bool CudaPool::has_cache() {
  const Usage now = read();
  return now.reserved > now.allocated + now.split;
}

// Frees do not pass through this class, so draining happens whenever someone looks.
void CudaPool::drain() {
  if (draining_ && has_cache()) cards_.allocator.emptyCache();
}

Usage CudaPool::usage() {
  const Lock lock(cards_.mutex);
  drain();
  return read();
}

Capacity CudaPool::capacity() {
  const Lock lock(cards_.mutex);
  if (is_in_use()) return ask_card(index_);
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index_));
  return {kUnknown, static_cast<Bytes>(properties.totalGlobalMem)};
}

Bytes CudaPool::take_peak() {
  const Lock lock(cards_.mutex);
  const Bytes allocated = read().allocated;
  return std::max(std::exchange(peak_, allocated), allocated);
}

c10::DataPtr CudaPool::allocate(Bytes size) {
  {
    const Lock lock(cards_.mutex);
    for (CudaPool* pool : cards_.pools) {
      pool->drain();
      pool->draining_ = false;
    }
    apply_limit();
  }
  c10::DataPtr data;
  try {
    data = cards_.allocator.allocate(size);
  } catch (const c10::OutOfMemoryError&) {
    const Usage now = usage();
    if (now.limit == kNoLimit) throw;
    const Capacity card = ask_card(index_);
    throw refusal(
        "CUDA", size,
        c10::str("GPU ", int{index_}, "; ", format_bytes(card.total), " total capacity; ",
                 format_bytes(now.allocated), " already allocated; ", format_bytes(card.free),
                 " free; ", format_bytes(now.limit), " allowed; ", format_bytes(now.reserved),
                 " reserved in total by PyTorch"));
  }
  const Lock lock(cards_.mutex);
  const Usage now = read();
  peak_ = std::max(peak_, now.allocated);
  if (now.reserved < reserved_) grew_for_ = 0;
  if (now.reserved != reserved_) grew_for_ = std::max(grew_for_, now.allocated);
  reserved_ = now.reserved;
  if (2 * now.allocated >= grew_for_) last_used_ = {step_, steady_seconds()};
  return data;
}

void CudaPool::set_limit(Bytes limit) {
  const Lock lock(cards_.mutex);
  limit_ = limit;
  // Setting it opens a context, so on an unused card it waits for the first request.
  if (is_in_use() || limit == kNoLimit) apply_limit();
}

void CudaPool::apply_limit() {
  if (limit_ == applied_limit_) return;
  auto& allocator = cards_.allocator;
  const c10::cuda::CUDAGuard guard(index_);
  if (applied_limit_ == kNoLimit) fraction_before_limit_ = allocator.getMemoryFraction(index_);
  // Half a byte more, as LibTorch rounds the product down.
  const double share =
      (static_cast<double>(limit_) + 0.5) / static_cast<double>(ask_card(index_).total);
  allocator.setMemoryFraction(limit_ == kNoLimit ? fraction_before_limit_ : std::min(share, 1.0),
                              index_);
  applied_limit_ = limit_;
  // The fraction only refuses new segments.
  if (read().reserved > limit_) allocator.emptyCache();
}

void CudaPool::start_step(std::int64_t step) {
  const Lock lock(cards_.mutex);
  step_ = step;
}

void CudaPool::release() {
  const Lock lock(cards_.mutex);
  draining_ = true;
  drain();
}

bool CudaPool::is_idle(const Moment& cutoff) const {
  return last_used_.step < cutoff.step || last_used_.seconds < cutoff.seconds;
}

void CudaPool::release_idle(const Moment& cutoff) {
  const Lock lock(cards_.mutex);
  const auto needs_its_cache = [&](CudaPool* pool) {
    return !pool->is_idle(cutoff) && pool->has_cache();
  };
  if (!has_cache() || std::any_of(cards_.pools.begin(), cards_.pools.end(), needs_its_cache))
    return;
  cards_.allocator.emptyCache();
  last_used_ = {step_, steady_seconds()};
}

}  // namespace torchmem::memory::cuda
