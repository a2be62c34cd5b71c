// Fork-join over a stated number of threads.
//
// at::parallel_for cannot serve: its thread count is per calling thread, and R torch runs backward
// on threads that never hear of torch_set_num_threads().
#pragma once

#include <c10/util/FunctionRef.h>

#include "core/convlstm/shape.h"

namespace torchmem::convlstm::cpu {

// Calls body(0) ... body(threads - 1), possibly at the same time. Rethrows what any call throws.
void run_on_threads(int threads, c10::function_ref<void(int)> body);

// Calls body(begin, end) on even shares of [0, count), with subnormal numbers flushed to zero:
// gradients decay into that range on long sequences, where some processors run a hundred times
// slower.
void for_ranges(int threads, Index count, c10::function_ref<void(Index, Index)> body);

template <class Body>
void for_each(int threads, Index count, const Body& body) {
  for_ranges(threads, count, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) body(i);
  });
}

// Calls body(i, j) over [0, outer) x [0, inner).
template <class Body>
void for_each(int threads, Index outer, Index inner, const Body& body) {
  for_ranges(threads, outer * inner, [&](Index begin, Index end) {
    Index i = begin / inner;
    Index j = begin % inner;
    for (Index n = begin; n < end; ++n) {
      body(i, j);
      if (++j == inner) {
        j = 0;
        ++i;
      }
    }
  });
}

}  // namespace torchmem::convlstm::cpu
