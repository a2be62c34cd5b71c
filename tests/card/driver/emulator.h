// Runs a launch on the host, and defines the primitives of core/kernels/cuda/device.h.
//
// Each thread of a block is a fiber. Blocks run one at a time, in shuffled order. Between barriers
// the warps do too, each as far as it can get, and so do a warp's lanes. So a thread that reads
// what another has written, with no barrier between them, sooner or later comes first. It then
// finds NaN, which fills shared memory at the start, and the target of a copy until that is
// finished.
#pragma once

#include <functional>

namespace card {

struct Launch {
  int blocks, threads, shared_bytes;
  int capability;  // which says what its tensor cores take
};

// Throws std::runtime_error for what would hang or fault on a card.
void emulate(const Launch& launch, const std::function<void()>& thread);

// Until it is called with -1, every block runs through the barrier with this number as if it were
// not there. It is for showing that the tests would notice.
void drop_barrier(int number);

struct Banks {
  long loads = 0;  // by whole warps, of those that watch_banks() is told of
  long conflicts = 0;
};

// Over the first block of each launch that `work` makes.
Banks watch_banks_in(const std::function<void()>& work);

}  // namespace card
