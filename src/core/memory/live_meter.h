// Finds the most memory that is live at once in a trial run: the least limit that it runs under.
//
// A request that would set a new record first has the garbage collected, and idle tensors spilled
// if spilling is on. Nothing is ever refused, so one run is enough.
#pragma once

#include <mutex>
#include <vector>

#include "core/memory/active.h"
#include "core/memory/manager.h"

namespace torchmem::memory {

class LiveMeter {
 public:
  struct Reading {
    Bytes peak = 0;
    Bytes marked_peak = 0;        // at the marked requests alone
    std::vector<Bytes> requests;  // their sizes, in order
  };

  // The peaks start as in `start`. Where both are kNoLimit, requests are only listed. `marked` has
  // a flag for each request, or none.
  LiveMeter(Manager& manager, Pool& pool, Reading start, std::vector<bool> marked)
      : manager_(manager), pool_(pool), reading_(std::move(start)), marked_(std::move(marked)) {}

  // What an allocator calls on the Active one, before each request. One for a tensor that comes
  // back is not listed, so that a step has the same list whether it spills or not.
  void measure(Pool& pool, Bytes size, Caller caller, Spiller& spiller, bool is_return);
  Reading reading();

 private:
  bool makes_room(Bytes size, Bytes level, Caller caller, Spiller& spiller);

  Manager& manager_;
  Pool& pool_;
  std::mutex mutex_;  // never held over a collection
  Reading reading_;
  const std::vector<bool> marked_;
  std::atomic<Bytes> full_collections_{0};
  std::atomic<bool> has_collected_backward_{false};
};

}  // namespace torchmem::memory
