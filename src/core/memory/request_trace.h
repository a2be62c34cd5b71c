// Lists the requests of a trial run with the level at each, for the timeline of mem_profile().
#pragma once

#include <mutex>
#include <vector>

#include "core/memory/active.h"
#include "core/memory/manager.h"

namespace torchmem::memory {

class RequestTrace {
 public:
  // When garbage is collected before a request.
  struct Schedule {
    Bytes minor_every = kNoLimit;  // of requested bytes
    Bytes full_every = kNoLimit;
    Bytes ceiling = kNoLimit;  // the level that a request may not pass, if collections can help it
  };
  struct Request {
    Bytes size;
    Bytes level;         // allocated, with it
    std::uint64_t node;  // the autograd node that is running, or else the next to be made
  };

  RequestTrace(Manager& manager, Pool& pool, Schedule schedule)
      : manager_(manager), pool_(pool), schedule_(schedule) {}

  // What an allocator calls on the Active one, before each request.
  void note(Pool& pool, Bytes size, Caller caller, std::uint64_t node);
  std::size_t length();
  std::vector<Request> requests();

 private:
  Manager& manager_;
  Pool& pool_;
  const Schedule schedule_;
  std::mutex mutex_;  // guards what follows, and is never held over a collection
  std::vector<Request> requests_;
  Bytes since_minor_ = 0, since_full_ = 0;
};

}  // namespace torchmem::memory
