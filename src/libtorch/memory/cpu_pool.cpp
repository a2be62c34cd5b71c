#include "libtorch/memory/cpu_pool.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "core/memory/system.h"
#include "libtorch/memory/pages.h"

namespace torchmem::memory {
namespace {

constexpr Bytes kLargestRequest = kNoLimit / 4;  // keeps sums of sizes from overflowing

[[noreturn]] void refuse(Bytes size, Bytes allocated, Bytes limit) {
  throw refusal("CPU", size,
                format_bytes(allocated) + " already allocated" +
                    (limit == kNoLimit ? "" : "; " + format_bytes(limit) + " allowed"));
}

}  // namespace

// Holds the pool's mutex, and unmaps evicted blocks once it has let go.
class CpuPool::Lock {
 public:
  explicit Lock(CpuPool& pool) : pool_(pool), guard_(pool.mutex_) {}
  ~Lock() {
    guard_.unlock();
    for (const Block& block : evicted_) unmap_pages(block.data, block.size);
  }

  void evict(const std::vector<Block>& blocks) {
    for (const Block& block : blocks) pool_.released_ += block.size;
    evicted_.insert(evicted_.end(), blocks.begin(), blocks.end());
  }

 private:
  CpuPool& pool_;
  std::unique_lock<std::mutex> guard_;
  std::vector<Block> evicted_;
};

CpuPool::CpuPool() : AllocatingPool({"cpu", true, true}), upstream_(c10::GetCPUAllocator()) {}

CpuPool& CpuPool::instance() {
  static auto* const pool = new CpuPool;
  return *pool;
}

void CpuPool::deleter(void* data) {
  if (data != nullptr) instance().free(data);
}

Usage CpuPool::usage() {
  const Lock lock(*this);
  return {allocated_, allocated_ + cache_.size(), limit_, released_};
}

Capacity CpuPool::capacity() { return system_memory(); }

Bytes CpuPool::take_peak() {
  const Lock lock(*this);
  return std::exchange(peak_, allocated_);
}

c10::DataPtr CpuPool::allocate(Bytes size) { return allocate(size, false); }

c10::DataPtr CpuPool::overdraw(Bytes size) {
  try {
    return allocate(size, true);
  } catch (const c10::OutOfMemoryError&) {
    return {};
  }
}

c10::DataPtr CpuPool::allocate(Bytes size, bool may_overdraw) {
  if (size == 0) return {nullptr, nullptr, deleter, c10::kCPU};
  Live live{size, size, Source::kUpstream};
  void* data = obtain(live, may_overdraw);
  const Lock lock(*this);
  if (data == nullptr) {
    uncount(live);
    refuse(size, allocated_, kNoLimit);
  }
  live_.emplace(data, live);
  peak_ = std::max(peak_, allocated_);
  most_in_use_ = std::max(most_in_use_, in_use_);
  return {data, data, deleter, c10::kCPU};
}

// Counts the request before it asks the system, so that threads cannot pass the limit together.
void* CpuPool::obtain(Live& live, bool may_overdraw) {
  {
    Lock lock(*this);
    draining_ = false;
    if (live.size < 0 || live.size > kLargestRequest) refuse(kNoLimit, allocated_, limit_);
    if (caching_) live.source = live.size < smallest_paged_ ? Source::kHeap : Source::kPages;
    const bool paged = live.source == Source::kPages;
    if (paged) live.footprint = whole_pages(live.size);
    count(live, may_overdraw);
    if (void* cached = paged ? cache_.take(live.footprint) : nullptr) return cached;
    trim_cache(lock);
  }
  if (void* data = from_source(live)) return data;
  {
    Lock lock(*this);
    lock.evict(cache_.shrink_to(0));
  }
  return from_source(live);
}

void* CpuPool::from_source(const Live& live) {
  if (live.source == Source::kPages) return map_pages(live.footprint);
  try {
    if (live.source == Source::kHeap) return c10::alloc_cpu(live.size);
    // When R torch's allocator fails on another thread, it may wait for ever for a collection. So
    // the failure has to happen here first.
    if (std::this_thread::get_id() != main_thread_) c10::free_cpu(c10::alloc_cpu(live.size));
    return upstream_->raw_allocate(live.size);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void CpuPool::count(const Live& live, bool may_overdraw) {
  if (live.footprint > limit_ - (may_overdraw ? 0 : in_use_)) refuse(live.size, allocated_, limit_);
  allocated_ += live.size;
  in_use_ += live.footprint;
}

// Free ranges are not all adjacent, so the cache may take the total a little past the most that was
// ever needed at once. Shapes that never recur cannot take it further.
void CpuPool::trim_cache(Lock& lock) {
  const Bytes most = std::max(most_in_use_, in_use_);
  const Bytes ceiling = std::min(limit_, most + std::max(most / 32, 8 * kMiB));
  lock.evict(cache_.shrink_to(ceiling - in_use_));
}

void CpuPool::uncount(const Live& live) {
  allocated_ -= live.size;
  in_use_ -= live.footprint;
}

void CpuPool::free(void* data) {
  // oneDNN frees through whichever allocator is current, so `data` may predate this one.
  Source source = Source::kUpstream;
  {
    Lock lock(*this);
    if (const auto found = live_.find(data); found != live_.end()) {
      const Live live = found->second;
      live_.erase(found);
      if (!live.is_out) uncount(live);
      source = live.source;
      if (const auto backing = backings_.extract(data)) {
        if (source == Source::kPages) return unmap_pages(data, live.footprint);
        backing.mapped().discard();
      }
      if (source == Source::kPages) {
        cache_.put({static_cast<char*>(data), live.footprint}, {step_, steady_seconds()});
        lock.evict(cache_.shrink_to(caching_ && !draining_ ? limit_ - in_use_ : 0));
      }
    }
  }
  if (source == Source::kHeap) c10::free_cpu(data);
  if (source == Source::kUpstream) upstream_->raw_deallocate(data);
}

void CpuPool::set_limit(Bytes limit) {
  Lock lock(*this);
  limit_ = limit;
  lock.evict(cache_.shrink_to(limit_ - in_use_));
}

void CpuPool::set_caching(bool on) {
  Lock lock(*this);
  caching_ = on;
  if (!on) lock.evict(cache_.shrink_to(0));
  most_in_use_ = in_use_;
}

void CpuPool::start_step(std::int64_t step) {
  const Lock lock(*this);
  step_ = step;
}

void CpuPool::release() {
  trim_heap();
  Lock lock(*this);
  draining_ = true;
  most_in_use_ = 0;
  lock.evict(cache_.shrink_to(0));
}

void CpuPool::release_idle(const Moment& cutoff) {
  Lock lock(*this);
  lock.evict(cache_.evict_idle(cutoff));
}

void CpuPool::set_spilling(bool on) {
  const Lock lock(*this);
  smallest_paged_ = on ? whole_pages(1) : kSmallestCached;
}

void CpuPool::adopt(c10::DataPtr& data, Bytes size) {
  if (data.get() == nullptr || data.get() != data.get_context() ||
      !data.compare_exchange_deleter(upstream_->raw_deleter(), deleter)) {
    return;
  }
  const Lock lock(*this);
  live_.emplace(data.get(), Live{size, size, Source::kUpstream});
  allocated_ += size;
  in_use_ += size;
}

Bytes CpuPool::movable_size(const void* data) {
  const Lock lock(*this);
  const auto found = live_.find(data);
  if (found == live_.end() || found->second.is_out) return 0;
  // One from malloc shares its first and last page with others.
  const Live& live = found->second;
  return live.source == Source::kPages || live.size >= kSmallestCached ? live.size : 0;
}

Bytes CpuPool::move_out(const void* data, const std::shared_ptr<SpillFile>& file) {
  FileBacking* backing = nullptr;
  {
    const Lock lock(*this);
    backing = &backings_.try_emplace(data, const_cast<void*>(data), live_.at(data).footprint)
                   .first->second;
  }
  const Bytes written = backing->leave(file);
  const Lock lock(*this);
  Live& live = live_.at(data);
  if (!std::exchange(live.is_out, true)) uncount(live);
  return std::min(written, live.size);
}

const FileBacking* CpuPool::find_out(const void* data) {
  const Lock lock(*this);
  const auto found = backings_.find(data);
  return found != backings_.end() && live_.at(data).is_out ? &found->second : nullptr;
}

void CpuPool::count_in(const void* data) {
  Lock lock(*this);
  Live& live = live_.at(data);
  if (!live.is_out) return;
  count(live, false);
  live.is_out = false;
  trim_cache(lock);
  peak_ = std::max(peak_, allocated_);
}

void CpuPool::detach(const void* data) {
  const Lock lock(*this);
  const auto found = backings_.find(data);
  if (found == backings_.end()) return;
  found->second.detach();
  if (!found->second.is_mapped()) backings_.erase(found);
}

}  // namespace torchmem::memory
