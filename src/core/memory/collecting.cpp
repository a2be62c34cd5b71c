// How the manager runs the collections that its policies ask for.
#include <algorithm>

#include "core/memory/manager.h"

namespace torchmem::memory {

bool Manager::collect(Collection kind, Caller caller) {
  return run_collection(
      kind, caller, [](Device& each, const Outcome& outcome) { each.policy.collected(outcome); });
}

// `book` is called for each device, under the lock.
bool Manager::run_collection(Collection kind, Caller caller, Booking book) {
  return collector_.run(caller, [&](const Collect& host_collect) {
    const std::vector<Bytes> before = levels();
    const double started = clock_();
    host_collect(kind);
    for (Pool* pool : pools()) pool->collected();
    const double now = clock_();

    const Lock lock(mutex_);
    ++collections_;
    collection_seconds_ += now - started;
    auto each = devices_.begin();
    for (const Bytes was : before) {
      const Outcome outcome{kind, was, each->pool.usage().allocated, now - started, now};
      book(*each, outcome);
      if (each->policy.is_braking()) each->policy.set_capacity(room_in(each->pool));
      each->recorder.note_collection(outcome.freed(), outcome.seconds);
      ++each;
    }
    if (managing_) release_idle();
  });
}

void Manager::hold_to_goal(Device& asked, Bytes size, Caller caller) {
  const auto due = [&] {
    const Lock lock(mutex_);
    return asked.policy.due_for_request(asked.pool.usage().allocated, size);
  };
  const auto book = [&](Device& each, const Outcome& outcome) {
    &each == &asked ? each.policy.collected_for_request(outcome, size)
                    : each.policy.collected(outcome);
  };
  for (auto kind = due(); kind; kind = due()) {
    if (!run_collection(*kind, caller, book) || kind == Collection::kFull) return;
  }
}

void Manager::collect_between_calls(const std::function<bool()>& is_inference) {
  if (!managing_ || !is_in_loop()) return;
  std::unique_lock<std::mutex> lock(mutex_);
  const bool has_garbage = std::any_of(devices_.begin(), devices_.end(), [](const Device& each) {
    return each.policy.has_garbage(each.pool.usage().allocated);
  });
  lock.unlock();
  if (has_garbage && is_inference()) collect_at_rest(false);
}

// These two return whether all that is left is known to be live. A probe collects although nothing
// is due.
bool Manager::collect_at_rest(bool is_probe) {
  std::vector<Device*> asking;
  Collection kind = Collection::kMinor;
  std::unique_lock<std::mutex> lock(mutex_);
  for (Device& each : devices_) {
    const auto due = each.policy.due_at_rest(each.pool.usage().allocated, clock_());
    if (due || (is_probe && !each.policy.is_braking())) asking.push_back(&each);
    kind = std::max(kind, due.value_or(kind));
  }
  lock.unlock();
  return !asking.empty() && collect_for(asking, kind);
}

bool Manager::collect_for(const std::vector<Device*>& asking, Collection kind) {
  bool may_hide_garbage = false;
  bool must_measure = false;
  const auto book = [&](Device& each, const Outcome& outcome) {
    may_hide_garbage =
        may_hide_garbage || (outcome.freed() > 0 && outcome.after > each.policy.live_at_rest());
    if (std::find(asking.begin(), asking.end(), &each) == asking.end()) {
      each.policy.collected(outcome);
    } else if (each.policy.collected_at_rest(outcome)) {
      must_measure = true;
    }
  };
  if (!run_collection(kind, Caller::kOther, book)) return false;
  if (must_measure) return collect_for(asking, Collection::kFull);
  if (kind != Collection::kFull) return false;
  // More than before would pass for a leak, so that is made sure of.
  return !may_hide_garbage || collect_all();
}

std::vector<Bytes> Manager::levels() {
  std::vector<Bytes> allocated;
  for (Pool* pool : pools()) allocated.push_back(pool->usage().allocated);
  return allocated;
}

bool Manager::has_freed_since(const std::vector<Bytes>& before) {
  // The size of a process moves by this much for other reasons.
  constexpr Bytes kSamplingNoise = kMiB;
  const std::vector<Pool*> all = pools();
  for (std::size_t i = 0; i < before.size(); ++i) {
    const Bytes freed = before[i] - all[i]->usage().allocated;
    if (freed > (all[i]->traits.exact ? 0 : kSamplingNoise)) return true;
  }
  return false;
}

bool Manager::collect_all(Caller caller) {
  constexpr double kMostSeconds = 10;
  const double deadline = clock_() + kMostSeconds;
  while (clock_() < deadline) {
    const std::vector<Bytes> before = levels();
    if (!collect(Collection::kFull, caller)) return false;
    if (!has_freed_since(before)) return true;
  }
  return false;
}

}  // namespace torchmem::memory
