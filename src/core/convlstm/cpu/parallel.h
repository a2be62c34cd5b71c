// Loops that a stated number of threads share.
#pragma once

#include "core/convlstm/shape.h"
#include "core/function_ref.h"

namespace torchmem::convlstm::cpu {

// Calls body(begin, end) on even shares of [0, count), with subnormal numbers flushed to zero:
// gradients decay into that range on long sequences, where some processors run a hundred times
// slower.
void for_ranges(int threads, Index count, FunctionRef<void(Index, Index)> body);

// The threads that repay a simple pass over this many values.
inline int threads_for(Index values, int threads) {
  constexpr Index kValuesPerThread = Index{1} << 15;
  return static_cast<int>(std::clamp<Index>(values / kValuesPerThread, 1, threads));
}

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
