#include "core/memory/pacing.h"

#include <algorithm>
#include <cmath>

namespace torchmem::memory {
namespace {

// What the collections of a step promote must be freed too, for about the time of this many more.
constexpr double kMinorsForPromoted = 3;
constexpr double kMostCollections = 64;
// A step that collects early sees only a part of its garbage, so the most that was seen fades
// slowly.
constexpr double kGarbageFades = 0.99;
// R turns some minor collections into slower kinds, so their usual time may only rise by this much.
constexpr double kMostSlowing = 1.02;
// A single step without collections sets the loop's peak, and wastes those of all the others. So a
// loop that has begun to collect may overspend by this much before it stops.
constexpr double kOverspending = 1.5;

// The last of the garbage takes the most collections, so this much over the live part may stand.
constexpr double kLowestCeiling = 1.03;
// A step that keeps more than the last one did would collect at every request. So it has to grow by
// this part of the ceiling between two collections.
constexpr Bytes kLeastGapPart = 8;
// A plan assumes at least these parts, whatever was measured, so that its series converges.
constexpr double kLeastDeadPart = 1.0 / 8;
constexpr double kLeastLivePart = 1.0 / 64;

}  // namespace

Pace plan_pace(const StepProfile& step, const PaceTerms& terms) {
  const auto growth = static_cast<double>(step.growth);
  const auto least = static_cast<double>(kOverdueTimesLeast * terms.least);
  if (std::max(step.garbage_part, 1 - step.live_part) * growth < least) return {};
  // Frequent collections pin the garbage that they are after. One late one shows what can be had.
  const double dead_part = std::max(1 - step.live_part, kLeastDeadPart);
  const double affordable = terms.budget * step.seconds / step.minor_seconds - kMinorsForPromoted;
  if (!(affordable >= 1)) return {};
  const int collections = static_cast<int>(std::min(affordable, kMostCollections));
  // Each collection frees the dead part of the room that the one before it made, so the rooms are
  // a geometric series, whose sum has to be the step's growth.
  const double live = (1 - dead_part) * growth;
  const double reachable = live / (1 - std::pow(dead_part, collections + 1));
  return {collections, static_cast<Bytes>(std::max({reachable, kLowestCeiling * live, least / 2}))};
}

std::optional<Collection> Pacer::due(Bytes level, bool in_backward) {
  step_.in_backward = in_backward;
  // By now the forward pass's variables are dead, and pin what backward would free. This is the
  // collection that would otherwise end the step, and it shows how much garbage there was in all.
  if (in_backward) return step_.owed;
  if (level <= pace_.ceiling) return std::nullopt;
  const bool has_grown = level + step_.freed - step_.grown > pace_.ceiling / kLeastGapPart;
  return pace_.collections > 0 && has_grown ? std::optional(Collection::kMinor) : std::nullopt;
}

void Pacer::spent(Collection kind, double seconds) {
  step_start_ += seconds;
  if (kind != Collection::kMinor) return;
  double& usual = profile_.minor_seconds;
  usual = usual == 0 ? seconds : std::min(seconds, usual * kMostSlowing);
}

void Pacer::collected(Collection kind, Bytes before, Bytes after) {
  if (step_.in_backward && kind != Collection::kMinor) {
    step_.owed.reset();
  } else if (step_.owed != Collection::kFull) {
    step_.owed = std::max(kind, Collection::kMiddle);
  }
  step_.garbage += std::max<Bytes>(before - after, 0);
  if (kind != Collection::kMinor) return;
  --pace_.collections;
  step_.grown = before + step_.freed;
  step_.freed += std::max<Bytes>(before - after, 0);
}

void Pacer::end_step(Bytes peak, const PaceTerms& terms, double now) {
  const Bytes growth = peak + step_.freed;
  // Collections early in a step say little of the rest.
  if (step_.grown > 0 && step_.grown > growth / 3) {
    const double dead_part = static_cast<double>(step_.freed) / static_cast<double>(step_.grown);
    profile_.live_part = std::max(1 - dead_part, kLeastLivePart);
    profile_.garbage_part =
        std::max(profile_.garbage_part * kGarbageFades,
                 static_cast<double>(step_.garbage) / static_cast<double>(growth));
  }
  profile_.growth = growth;
  profile_.seconds = now - step_start_;
  const bool has_begun = step_.grown > 0;
  pace_ = plan_pace(profile_, terms);
  if (has_begun && pace_.collections == 0) {
    pace_ = plan_pace(profile_, {terms.least, kOverspending * terms.budget});
  }
  step_start_ = now;
  step_ = {};
}

}  // namespace torchmem::memory
