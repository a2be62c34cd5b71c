#include "core/memory/request_trace.h"

#include <utility>

namespace torchmem::memory {

void RequestTrace::note(Pool& pool, Bytes size, Caller caller, std::uint64_t node) {
  if (&pool != &pool_ || size <= 0 || size > kNoLimit / 4) return;
  std::unique_lock<std::mutex> lock(mutex_);
  // A large request is measured exactly, and so is the one after it.
  const bool wants_full = since_full_ > 0 && since_full_ >= schedule_.full_every - size;
  const bool wants_minor = since_minor_ > 0 && since_minor_ >= schedule_.minor_every - size;
  since_full_ = size + (wants_full ? 0 : since_full_);
  since_minor_ = size + (wants_full || wants_minor ? 0 : since_minor_);
  lock.unlock();

  if (wants_full || wants_minor) {
    manager_.collect(wants_full ? Collection::kFull : Collection::kMinor, caller);
  }
  for (const Collection kind : {Collection::kMinor, Collection::kMiddle, Collection::kFull}) {
    if (pool.usage().allocated + size > schedule_.ceiling) manager_.collect(kind, caller);
  }
  const Bytes level = pool.usage().allocated + size;
  lock.lock();
  requests_.push_back({size, level, node});
}

std::size_t RequestTrace::length() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return requests_.size();
}

std::vector<RequestTrace::Request> RequestTrace::requests() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return requests_;
}

}  // namespace torchmem::memory
