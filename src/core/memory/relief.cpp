// What the manager does when memory runs short: it collects, and then it spills.
#include <algorithm>
#include <array>

#include "core/memory/manager.h"

namespace torchmem::memory {
namespace {

// The last turn goes on until it frees nothing, as finalizers let go of more. The middle one is
// only for a loop that spills, which would otherwise pay for full ones in every step.
constexpr std::array kRelief{Collection::kMinor, Collection::kFull, Collection::kFull};
constexpr std::array kReliefAhead{Collection::kMinor, Collection::kMiddle, Collection::kFull,
                                  Collection::kFull};

}  // namespace

bool Manager::relieve(Pool& pool, Bytes size, int attempt, Caller caller) {
  std::unique_lock<std::mutex> lock(mutex_);
  SpillPolicy& spilling = device(pool).spilling;
  const bool is_ahead = spilling.is_ahead();
  if (is_ahead && attempt == 0) spilling.refused(pool.usage().allocated + size);
  lock.unlock();
  const auto turn = static_cast<std::size_t>(attempt);
  const std::size_t turns = is_ahead ? kReliefAhead.size() : kRelief.size();
  const bool has_tried_all = turn >= turns;
  const auto take_turn = [&] {
    if (turn + 1 < turns) return collect(is_ahead ? kReliefAhead[turn] : kRelief[turn], caller);
    collect_all(caller);
    return true;
  };
  // Unmanaged, R torch collects for itself on the main thread, and we stand in for it on the
  // others.
  if (!has_tried_all && (managing_ || !on_main_thread()) && take_turn()) {
    if (is_ahead) spill_for_refused(pool, size);
    return true;
  }
  if (spill_for_refused(pool, size)) return true;
  SpillStop stop;
  if (Spiller* const active = spiller_) {
    stop = active->last_stop();
    active->release_idle(clock_());
  }
  lock.lock();
  device(pool).policy.refused(pool.usage().allocated);
  device(pool).recorder.note_refusal(size, has_tried_all, stop);
  journal_.note_request(pool, 0);
  return false;
}

void Manager::relieve_system(Pool& pool, Bytes size, Caller caller) {
  const auto is_short = [&] { return pool.usage().allocated + size > room_in(pool); };
  collect(Collection::kFull, caller);
  if (is_short()) collect_all(caller);
  if (spiller_ != nullptr && is_short()) spill_for_refused(pool, size);
  pool.release();
}

// Moves nothing for a request that would not fit even then, for which an earlier stop is not to
// blame.
bool Manager::spill_for_refused(Pool& pool, Bytes size) {
  Spiller* const active = spiller_;
  if (active == nullptr) return false;
  active->forget_stop();
  const Bytes movable = active->movable(pool);
  if (movable == 0 || size - movable > headroom(pool)) return false;
  {
    const Lock lock(mutex_);
    device(pool).spilling.start(room_in(pool));
  }
  return spill(pool, size, size) > 0;
}

void Manager::spill_ahead(Pool& pool, Bytes size, Caller caller) {
  const auto ask = [&](const auto& question) {
    const Lock lock(mutex_);
    return question(device(pool), pool.usage().allocated);
  };
  // A tensor can move only once R's handle to it has been collected. Backward makes no handles.
  const bool collects =
      tracker_.running_passes() == 0 && ask([](Device& asked, Bytes allocated) {
        return asked.spilling.repays_collection(asked.policy.growth_since_collection(allocated));
      });
  if (collects) collect(Collection::kMinor, caller);
  spill(pool, size, 0);
  const auto wants_middle = [&](Device& asked, Bytes allocated) {
    return asked.spilling.is_tight(allocated + size) && asked.spilling.middle_time.allows(clock_());
  };
  const auto book = [](Device& each, const Outcome& outcome) {
    each.policy.collected(outcome);
    each.spilling.middle_time.spend(outcome.now - outcome.seconds, outcome.now);
  };
  if (collects && ask(wants_middle) && run_collection(Collection::kMiddle, caller, book)) {
    spill(pool, size, 0);
  }
}

Bytes Manager::spill(Pool& pool, Bytes size, Bytes at_least) {
  Spiller* const active = spiller_;
  if (active == nullptr) return 0;
  std::unique_lock<std::mutex> lock(mutex_);
  Device& asked = device(pool);
  const Bytes excess =
      asked.spilling.excess(pool.usage().allocated + size, tracker_.running_passes() > 0);
  lock.unlock();
  const Bytes moved = active->move_out(pool, std::max(excess, at_least));
  const SpillStop stop = active->last_stop();
  lock.lock();
  if (moved > 0) asked.spilling.moved();
  asked.recorder.note_spill(moved, stop);
  return moved;
}

}  // namespace torchmem::memory
