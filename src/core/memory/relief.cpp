// What the manager does when memory runs short: it collects, and then it spills.
#include <algorithm>
#include <array>

#include "core/memory/manager.h"

namespace torchmem::memory {
namespace {

// The last turn goes on until it frees nothing, as finalizers let go of more.
constexpr std::array kRelief{Collection::kMinor, Collection::kFull, Collection::kFull};

}  // namespace

bool Manager::spill_more(Pool& pool, Bytes size, Caller caller) {
  {
    const Lock lock(mutex_);
    SpillPolicy& spilling = device(pool).spilling;
    if (!spilling.is_ahead()) return false;
    spilling.refused(pool.usage().allocated + size, size);
  }
  return spill_for_refused(pool, size, caller);
}

bool Manager::relieve(Pool& pool, Bytes size, int attempt, Caller caller) {
  const auto turn = static_cast<std::size_t>(attempt);
  const bool has_tried_all = turn >= kRelief.size();
  const auto take_turn = [&] {
    if (turn + 1 < kRelief.size()) return collect(kRelief[turn], caller);
    collect_all(caller);
    return true;
  };
  // Unmanaged, R torch collects for itself on the main thread, and we stand in for it on the
  // others.
  if (!has_tried_all && (managing_ || !on_main_thread()) && take_turn()) return true;
  if (spill_for_refused(pool, size, caller)) return true;
  SpillStop stop;
  if (Spiller* const active = spiller_) {
    stop = active->last_stop();
    active->release();
  }
  const Lock lock(mutex_);
  device(pool).policy.refused(pool.usage().allocated);
  device(pool).recorder.note_refusal(size, has_tried_all, stop);
  journal_.note_request(pool, 0);
  return false;
}

void Manager::relieve_system(Pool& pool, Bytes size, Caller caller) {
  const auto is_short = [&] { return pool.usage().allocated + size > room_in(pool); };
  collect(Collection::kFull, caller);
  if (is_short()) collect_all(caller);
  if (spiller_ != nullptr && is_short()) spill_for_refused(pool, size, caller);
  pool.release();
}

// Moves nothing for a request that would not fit even then, for which an earlier stop is not to
// blame.
bool Manager::spill_for_refused(Pool& pool, Bytes size, Caller caller) {
  Spiller* const active = spiller_;
  if (active == nullptr || caller == Caller::kParallelLoop) return false;
  active->forget_stop();
  const Bytes movable = active->movable(pool);
  if (movable == 0 || size - movable > headroom(pool)) return false;
  {
    const Lock lock(mutex_);
    device(pool).spilling.start(room_in(pool));
  }
  return spill(*active, pool, size, size) > 0;
}

void Manager::spill_ahead(Pool& pool, Bytes size, Caller caller) {
  Spiller* const active = spiller_;
  if (active == nullptr || caller == Caller::kParallelLoop) return;
  std::unique_lock<std::mutex> lock(mutex_);
  const SpillPolicy policy = device(pool).spilling;
  if (!policy.is_over(pool.usage().allocated + size, size)) return;
  const bool may_have_garbage =
      device(pool).spilling.may_have_garbage(tracker_.running_passes() > 0);
  lock.unlock();
  const auto book = [](Device& each, const Outcome& outcome) {
    each.policy.collected(outcome);
    each.spilling.middle_time.spend(outcome.now - outcome.seconds, outcome.now);
  };
  // Garbage can move too, but collecting it is cheaper.
  if (may_have_garbage && policy.repays_collection(active->unexpected(pool))) {
    collect(Collection::kMinor, caller);
    if (policy.middle_time.allows(clock_()) && active->unexpected(pool) > policy.slack() / 2) {
      run_collection(Collection::kMiddle, caller, book);
    }
  }
  spill(*active, pool, size, 0);
}

Bytes Manager::spill(Spiller& spiller, Pool& pool, Bytes size, Bytes at_least) {
  std::unique_lock<std::mutex> lock(mutex_);
  Device& asked = device(pool);
  const Bytes excess =
      asked.spilling.excess(pool.usage().allocated + size, tracker_.running_passes() > 0);
  lock.unlock();
  const SpillTraffic moved = spiller.move_out(pool, std::max(excess, at_least));
  const SpillStop stop = spiller.last_stop();
  lock.lock();
  if (moved.total() > 0) asked.spilling.moved();
  asked.recorder.note_spill(moved);
  asked.recorder.note_spill_stop(stop);
  return moved.total();
}

Bytes Manager::spill_slack(Pool& pool) {
  const Lock lock(mutex_);
  const SpillPolicy& spilling = device(pool).spilling;
  return spilling.is_ahead() ? spilling.slack() : 0;
}

void Manager::note_fetched(Pool& pool, Bytes size) {
  const Lock lock(mutex_);
  device(pool).recorder.note_spill({{}, 0, size});
}

}  // namespace torchmem::memory
