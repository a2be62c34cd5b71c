// One device's memory, as the manager sees it. Every method is safe on any thread.
#pragma once

#include <atomic>
#include <string>

#include "core/memory/types.h"

namespace torchmem::memory {

struct PoolTraits {
  std::string name;  // "cpu", "cuda:0" or "mps"
  // Every request passes through the manager. Otherwise the figures are readings taken now and
  // then, which miss the peaks between them.
  bool exact = true;
  // The system overcommits, and kills the process where a GPU would refuse a request.
  bool is_main_memory = false;
  // If the figures are the size of the process: the least that is requested between two readings.
  Bytes sampling_interval = 0;
};

class Pool {
 public:
  explicit Pool(PoolTraits pool_traits) : traits(std::move(pool_traits)) {}
  virtual ~Pool() = default;

  virtual Usage usage() = 0;
  // Asks the system, which is slow.
  virtual Capacity capacity() = 0;
  // The most allocated since the last call.
  virtual Bytes take_peak() = 0;
  // Empties the cache, and keeps it empty until the next allocation: the finalizers of the
  // collection that asked for this may not all have run yet.
  virtual void release() = 0;
  // Returns what has been idle since before `cutoff`.
  virtual void release_idle(const Moment& /*cutoff*/) {}

  // Only an exact pool can hold to a limit.
  virtual void set_limit(Bytes /*limit*/) {}
  virtual void set_caching(bool /*on*/) {}
  virtual void start_step(std::int64_t /*step*/) {}
  // Called after each of the manager's collections, before it reads what they freed.
  virtual void collected() {}

  const PoolTraits traits;
};

// A pool whose peak is the most that usage() has shown.
class SampledPool : public Pool {
 public:
  explicit SampledPool(std::string name) : Pool({std::move(name), false}) {}
  SampledPool(std::string name, Bytes interval) : Pool({std::move(name), false, true, interval}) {}

  Usage usage() final {
    const Usage now = read();
    for (Bytes seen = peak_; seen < now.allocated;)
      peak_.compare_exchange_weak(seen, now.allocated);
    return now;
  }
  Bytes take_peak() final {
    const Bytes now = usage().allocated;
    return peak_.exchange(now);
  }

 private:
  virtual Usage read() = 0;

  std::atomic<Bytes> peak_{0};
};

}  // namespace torchmem::memory
