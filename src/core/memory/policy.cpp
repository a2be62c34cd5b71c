#include "core/memory/policy.h"

#include <algorithm>

namespace torchmem::memory {
namespace {

// Shares of the time. The first is spent on loops that may have no garbage at all, so it is small.
constexpr double kMinorByTheClock = 0.03;
constexpr double kMinorForLittleGarbage = 0.1;
constexpr double kMiddleCollections = 0.1;
constexpr double kFullCollections = 0.05;

// Where garbage may hide, each collection trims the heap, and the next step pays for fresh pages.
// So the end of a step waits for this many times the least garbage.
constexpr Bytes kTrimmedTimesLeast = 3;

// The memory of one unusually large step fades by this part at each later step.
constexpr Bytes kGrowthFades = 8;

// Within a step a collection promotes live activations. So one that the pacer has not planned waits
// for a usual step's growth, with this part again as a margin.
constexpr Bytes kGrowthMargin = 4;

// Survivors under this part of what is known to be live are not worth a full collection. So memory
// that really grows costs ever fewer of them.
constexpr Bytes kNegligiblePart = 16;

// Survivors of this many times the least garbage do not wait for the time budget. Inference
// promotes its last output at every collection, so it is allowed more.
constexpr Bytes kManyAfterStep = 2;
constexpr Bytes kManyWithinStep = 8;

}  // namespace

Policy::Policy(Bytes least, Bytes allocated, bool sees_garbage)
    : least_(least),
      sees_garbage_(sees_garbage),
      levels_{allocated, allocated},
      step_{allocated},
      minor_time_(sees_garbage ? kMinorForLittleGarbage : kMinorByTheClock),
      middle_time_(kMiddleCollections),
      full_time_(kFullCollections) {}

bool Policy::end_step(Bytes allocated, Bytes peak, bool rest, double now) {
  if (!rest) {
    ++steps_;
    step_growth_ -= step_growth_ / kGrowthFades;
  }
  step_growth_ = std::max(step_growth_, peak - step_.start + step_.freed);
  step_.ended = true;
  if (!rest) pacer_.end_step(peak - step_.start, {least_, budget_}, now);
  // Steps 2, 4, 8 and so on end in a collection anyway, so that the log shows a small leak too.
  const bool is_probe = !rest && steps_ > 1 && (steps_ & (steps_ - 1)) == 0;
  // A GPU is held to the CPU's lower threshold whenever its steps are slow enough to afford that.
  const Bytes garbage = growth_since_collection(allocated);
  const Bytes enough = sees_garbage_ ? least_ : kTrimmedTimesLeast * least_;
  const bool is_worth_a_try = !sees_garbage_ || garbage >= least_garbage(true);
  return is_probe || garbage >= enough || holds_promoted(allocated) ||
         (is_worth_a_try && minor_time_.allows(now));
}

bool Policy::is_overdue(Bytes allocated) {
  levels_.after_any = std::min(levels_.after_any, allocated);
  levels_.after_full = std::min(levels_.after_full, allocated);
  const Bytes usual = step_growth_ + step_growth_ / kGrowthMargin;
  return growth_since_collection(allocated) > std::max(kOverdueTimesLeast * least_, least_ + usual);
}

bool Policy::is_due_between_calls(Bytes allocated, double now) const {
  return growth_since_collection(allocated) >= least_garbage(true) &&
         minor_time_.allows(now, budget_);
}

bool Policy::wants_full(Bytes allocated, double now) const {
  if (step_.aged && holds_promoted(allocated)) return true;
  const Bytes live = levels_.after_full;
  // Within a step, live activations look like survivors, up to a level that has proved fruitless.
  const Bytes survivors = allocated - (step_.ended ? live : std::max(live, levels_.fruitless));
  if (survivors < std::max(least_ / 2, live / kNegligiblePart)) return false;
  const Bytes many = (step_.ended ? kManyAfterStep : kManyWithinStep) * least_;
  return full_time_.allows(now) || survivors > std::max({many, step_growth_ / 2, live / 2});
}

void Policy::collected(Collection kind, Bytes before, Bytes after, double started, double finished,
                       bool for_growth) {
  step_.freed += std::max<Bytes>(before - after, 0);
  pacer_.spent(kind, finished - started);
  if (!step_.ended) {
    step_.promoted = kind == Collection::kMinor;
    step_.aged = step_.aged || kind == Collection::kFull;
    if (for_growth) pacer_.collected(kind, before - step_.start, after - step_.start);
  }
  levels_.after_any = after;
  if (kind != Collection::kFull) {
    levels_.after_full = std::min(levels_.after_full, after);
    (kind == Collection::kMinor ? minor_time_ : middle_time_).spend(started, finished);
    return;
  }
  levels_.after_full = after;
  full_time_.spend(started, finished);
  if (before - after < least_ / 2) levels_.fruitless = after;
}

bool Policy::holds_promoted(Bytes allocated) const {
  return step_.ended && (step_.promoted || step_.aged) && allocated - step_.start >= least_;
}

}  // namespace torchmem::memory
