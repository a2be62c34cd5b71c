#include "core/memory/step_log.h"

#include <algorithm>
#include <numeric>

namespace torchmem::memory {

Bytes SpillTraffic::total() const { return std::accumulate(left.begin(), left.end(), Bytes{0}); }

void SpillTraffic::add(const SpillTraffic& more) {
  for (std::size_t i = 0; i < left.size(); ++i) left[i] += more.left[i];
  written += more.written;
  fetched += more.fetched;
}

void StepRecord::merge(const StepRecord& later) {
  const StepRecord earlier = *this;
  if (later.peak > earlier.peak || later.refused > earlier.refused) *this = later;
  peak = std::max(earlier.peak, later.peak);
  phase_peaks = earlier.phase_peaks;
  phase_peaks.merge(later.phase_peaks);
  refused = std::max(earlier.refused, later.refused);
  recovered = std::max(earlier.recovered, later.recovered);
  managed = earlier.managed && later.managed;
  backward = std::max(earlier.backward, later.backward);
  steps = earlier.steps + later.steps;
  garbage_freed = earlier.garbage_freed + later.garbage_freed;
  spilled = earlier.spilled;
  spilled.add(later.spilled);
  collections = earlier.collections + later.collections;
  collection_seconds = earlier.collection_seconds + later.collection_seconds;
  postponed = earlier.postponed + later.postponed;
  seconds = earlier.seconds + later.seconds;
}

void StepLog::append(const StepRecord& record) {
  if (records_.size() >= capacity_) {
    const auto pairs = static_cast<std::ptrdiff_t>(capacity_ / 4);
    for (std::ptrdiff_t i = 0; i < pairs; ++i) {
      records_[i] = records_[2 * i];
      records_[i].merge(records_[2 * i + 1]);
    }
    records_.erase(records_.begin() + pairs, records_.begin() + 2 * pairs);
  }
  records_.push_back(record);
}

void StepLog::extend_last(const StepRecord& rest) {
  if (records_.empty()) return;
  StepRecord& last = records_.back();
  const StepRecord first = last;
  last.merge(rest);
  last.steps = first.steps;
  // What ran with gradients on after backward, as clipping does, was a part of the update.
  if (first.phase_peaks[Phase::kForward] != kUnknown) {
    last.phase_peaks[Phase::kForward] = first.phase_peaks[Phase::kForward];
    last.phase_peaks.raise(Phase::kUpdate, rest.phase_peaks[Phase::kForward]);
  }
  // The levels stay those of the step's first close, unless a full collection has bettered them.
  last.allocated = first.allocated;
  last.left = rest.exact ? rest.left : first.left;
  last.outside = rest.exact ? rest.outside : first.outside;
  last.exact = first.exact || rest.exact;
  last.cached = rest.cached;
  last.resident = rest.resident;
}

}  // namespace torchmem::memory
