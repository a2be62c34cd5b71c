#include "core/memory/policy.h"

#include <algorithm>

namespace torchmem::memory {
namespace {

constexpr double kFullCollectionShare = 0.05;  // of the time
constexpr Bytes kOverdueFactor = 4;            // times the least garbage

}  // namespace

bool Policy::end_step(Bytes allocated, Bytes peak, bool rest) {
  // Forgets one unusually large step gradually.
  if (!rest) step_growth_ -= step_growth_ / 8;
  step_growth_ = std::max(step_growth_, peak - step_start_ + freed_within_step_);
  ended_ = true;
  return allocated - baseline_ >= least_ || holds_promoted(allocated);
}

bool Policy::is_overdue(Bytes allocated) {
  baseline_ = std::min(baseline_, allocated);
  floor_ = std::min(floor_, allocated);
  return allocated - baseline_ >
         std::max(kOverdueFactor * least_, least_ + step_growth_ + step_growth_ / 4);
}

bool Policy::wants_full(Bytes allocated, double now) const {
  if (holds_promoted(allocated)) return true;
  // Measured against the floor, so that memory which really grows costs ever fewer collections.
  // Within a step, live activations look like survivors, up to a level that has proved fruitless.
  const Bytes survivors = allocated - (ended_ ? floor_ : std::max(floor_, fruitless_));
  if (survivors < std::max(least_ / 2, floor_ / 16)) return false;
  // Inference promotes its last output at every collection, so it is allowed more.
  const Bytes many = (ended_ ? 2 : 8) * least_;
  return now >= next_full_ || survivors > std::max({many, step_growth_ / 2, floor_ / 2});
}

void Policy::collected(Collection kind, Bytes before, Bytes after, double started,
                       double finished) {
  freed_within_step_ += std::max<Bytes>(before - after, 0);

  baseline_ = after;
  floor_ = kind == Collection::kFull ? after : std::min(floor_, after);
  if (kind != Collection::kFull) return;
  next_full_ = started + (finished - started) / kFullCollectionShare;
  if (before - after < least_ / 2) fruitless_ = after;
}

void Policy::settle(Bytes allocated) {
  step_start_ = allocated;
  freed_within_step_ = 0;
  interrupted_ = ended_ = false;
}

// A collection within a step promotes its activations, which are garbage once it has ended.
bool Policy::holds_promoted(Bytes allocated) const {
  return ended_ && interrupted_ && allocated - step_start_ >= least_;
}

}  // namespace torchmem::memory
