#include "core/memory/live_meter.h"

#include <algorithm>
#include <utility>

namespace torchmem::memory {
namespace {

// Full collections are slow. After this many, each further one lets the meter overlook another
// thousandth of the peak.
constexpr Bytes kExactCollections = 16;

}  // namespace

void LiveMeter::measure(Pool& pool, Bytes size, Caller caller, Spiller& spiller, bool is_return) {
  if (&pool != &pool_) return;
  // These cannot collect, so a limit lets them pass too.
  if (caller == Caller::kParallelLoop) return;
  std::unique_lock<std::mutex> lock(mutex_);
  const std::size_t index = reading_.requests.size();
  if (!is_return) reading_.requests.push_back(size);
  const bool is_marked = !is_return && index < marked_.size() && marked_[index];
  const Bytes record = is_marked ? reading_.marked_peak : reading_.peak;
  lock.unlock();
  if (record == kNoLimit) return;

  const Bytes slack = record / 1000 * std::max<Bytes>(full_collections_ - kExactCollections, 0);
  if (makes_room(size, record + slack, caller, spiller)) return;
  const Bytes live = pool_.usage().allocated + size;
  lock.lock();
  reading_.peak = std::max(reading_.peak, live);
  if (is_marked) reading_.marked_peak = std::max(reading_.marked_peak, live);
}

// Whether the request can be kept within `level`. If not, all that is still allocated is live.
bool LiveMeter::makes_room(Bytes size, Bytes level, Caller caller, Spiller& spiller) {
  const auto fits = [&] {
    if (pool_.usage().allocated + size > level) spiller.move_out(pool_, kNoLimit);
    return pool_.usage().allocated + size <= level;
  };
  if (fits()) return true;
  const Bytes before = pool_.usage().allocated;
  manager_.collect(Collection::kMinor, caller);
  // Backward makes garbage only where it calls the host, and then some of that is young.
  const bool is_clean =
      caller == Caller::kBackward && has_collected_backward_ && pool_.usage().allocated == before;
  if (fits() || is_clean) return fits();
  ++full_collections_;
  manager_.collect(Collection::kFull, caller);
  has_collected_backward_ = caller == Caller::kBackward;
  return fits();
}

LiveMeter::Reading LiveMeter::reading() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return reading_;
}

}  // namespace torchmem::memory
