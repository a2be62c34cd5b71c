#include "libtorch/memory/census_call.h"

#include <map>
#include <utility>

#include "core/memory/census.h"

namespace torchmem::memory {
namespace {

struct CensusLine {
  std::atomic<CensusRequest*> current{nullptr};
  std::mutex mutex;  // guards what follows
  std::function<void()> on_main_thread, from_backward;
  std::int64_t log_number = -1;
  std::map<const Pool*, CensusTrigger> triggers;
};

// Never destroyed, as requests still come while the process exits.
CensusLine& census_line() {
  static auto* const line = new CensusLine;
  return *line;
}

bool can_take_census(Manager& manager, Caller caller) {
  return manager.is_managing() && !manager.is_aside() && caller != Caller::kParallelLoop &&
         (caller == Caller::kBackward || manager.on_main_thread());
}

bool is_census_due(Manager& manager, Pool& pool, Bytes size) {
  CensusLine& line = census_line();
  const std::lock_guard<std::mutex> lock(line.mutex);
  if (std::exchange(line.log_number, manager.log_number()) != manager.log_number()) {
    line.triggers.clear();
  }
  auto found = line.triggers.find(&pool);
  if (found == line.triggers.end()) {
    found = line.triggers.emplace(&pool, pool.usage().allocated - size).first;
  }
  return found->second.is_worth_a_look(size) && found->second.is_due(pool.usage().allocated);
}

std::string call_for_census(Manager& manager, Pool& pool, Bytes size, bool is_refused) {
  CensusLine& line = census_line();
  std::unique_lock<std::mutex> lock(line.mutex);
  const auto call = manager.on_main_thread() ? line.on_main_thread : line.from_backward;
  lock.unlock();
  CensusRequest request{pool.traits.name, size, pool.usage().allocated, is_refused, current_node(),
                        pass_state(),     {}};
  CensusRequest* none = nullptr;
  if (!call || !line.current.compare_exchange_strong(none, &request)) return {};
  call();
  line.current = nullptr;
  return request.place;
}

}  // namespace

void connect_census(std::function<void()> on_main_thread, std::function<void()> from_backward) {
  CensusLine& line = census_line();
  const std::lock_guard<std::mutex> lock(line.mutex);
  line.on_main_thread = std::move(on_main_thread);
  line.from_backward = std::move(from_backward);
}

CensusRequest* current_census_request() { return census_line().current; }

void note_granted(Manager& manager, Pool& pool, Bytes size, Caller caller) {
  if (can_take_census(manager, caller) && is_census_due(manager, pool, size)) {
    call_for_census(manager, pool, size, false);
  }
}

std::string note_refused(Manager& manager, Pool& pool, Bytes size, Caller caller) {
  return can_take_census(manager, caller) ? call_for_census(manager, pool, size, true) : "";
}

}  // namespace torchmem::memory
