// One device's allocator, as the manager sees it. Every method is safe on any thread.
#pragma once

#include <c10/core/Allocator.h>

#include "core/memory/types.h"

namespace torchmem::memory {

class Pool {
 public:
  virtual ~Pool() = default;

  virtual c10::Device device() const = 0;
  virtual Usage usage() = 0;
  // Asks the system, which is slow.
  virtual Capacity capacity() = 0;
  // The most allocated since the last call.
  virtual Bytes take_peak() = 0;

  // Throws c10::OutOfMemoryError if the limit or the system refuses, even with an empty cache.
  virtual c10::DataPtr allocate(Bytes size) = 0;

  virtual void set_limit(Bytes limit) = 0;
  virtual void set_caching(bool on) = 0;
  virtual void start_step(std::int64_t step) = 0;
  // Empties the cache, and keeps it empty until the next allocation: the finalizers of the
  // collection that asked for this may not all have run yet.
  virtual void release() = 0;
  // Returns what has been idle since before `cutoff`.
  virtual void release_idle(const Moment& cutoff) = 0;

  // Whether the system overcommits, and kills the process where another would refuse.
  virtual bool overcommits() const = 0;
};

}  // namespace torchmem::memory
