// Cuts a batch into groups of samples, and a group into the windows that a backend takes.
#pragma once

#include <atomic>

#include "core/convlstm/backend.h"
#include "core/threads.h"

namespace torchmem::convlstm {

// Samples [sample, sample + samples) over steps [step, step + steps).
struct Window {
  Index sample, samples, step, steps;
};

inline View samples_of(const View& view, const Window& w) {
  return view.slice_samples(w.sample, w.samples);
}

inline View window_of(const View& view, const Window& w) {
  return samples_of(view, w).slice_steps(w.step, w.steps);
}

enum class Deal : std::uint8_t {
  kFixed,     // by the partition alone, so that the workers' sums have a fixed order
  kWhenFree,  // to whichever worker comes first, so that a slow core holds nobody up
};

// Calls visit(worker, group).
template <class Visit>
void for_each_group(Index batch, const Partition& partition, Deal deal, const Visit& visit) {
  const Index workers = partition.workers;
  const Index groups = std::min(batch, round_up(ceil_div(batch, partition.group), workers));
  // The first `larger` groups hold one sample more than the rest.
  const Index size = batch / groups;
  const Index larger = batch % groups;
  std::atomic<Index> next{workers};
  run_on_threads(partition.workers, [&](int worker) {
    for (Index i = worker; i < groups; i = deal == Deal::kFixed ? i + workers : next++) {
      visit(worker, Window{i * size + std::min(i, larger), size + (i < larger ? 1 : 0), 0, 0});
    }
  });
}

// A group's steps [step, end), cut wherever a sample ends. Samples that have ended are left out.
inline std::vector<Window> running_windows(const LayerShape& shape, const Window& group, Index step,
                                           Index end) {
  std::vector<Window> found;
  for (Index samples = group.samples; samples > 0; --samples) {
    const Index until = std::min(end, shape.length(group.sample + samples - 1));
    if (until <= step) continue;
    found.push_back({group.sample, samples, step, until - step});
    step = until;
  }
  return found;
}

// Visits the runs of a group's samples that have the same length.
template <class Visit>
void for_each_length(const LayerShape& shape, const Window& group, const Visit& visit) {
  const Index end = group.sample + group.samples;
  for (Index first = group.sample, next = first; first < end; first = next) {
    while (next < end && shape.length(next) == shape.length(first)) ++next;
    visit(Window{first, next - first, 0, shape.length(first)});
  }
}

}  // namespace torchmem::convlstm
