// The manager's books for one device. The manager's mutex guards them.
#pragma once

#include <list>

#include "core/memory/policy.h"
#include "core/memory/pool.h"
#include "core/memory/step_log.h"

namespace torchmem::memory {

struct Ledger {
  explicit Ledger(Pool& device_pool) : pool(device_pool) { restart(); }

  void restart() {
    const Bytes allocated = pool.usage().allocated;
    fold_peak();
    policy = Policy(least_garbage(pool.device().type()), allocated);
    log.clear();
    open = StepRecord{};
    epoch_peak = 0;
    next_system_check = 0;
  }

  // The pool keeps a single peak, which several readers reset at different times.
  void fold_peak() {
    const Bytes recent = pool.take_peak();
    peak = std::max(peak, recent);
    epoch_peak = std::max(epoch_peak, recent);
    open.peak = std::max(open.peak, recent);
    for (Bytes& watched : watches) watched = std::max(watched, recent);
  }

  // The open step as it stands. One in which a request failed keeps the levels of that moment.
  StepRecord open_record() const {
    const Usage usage = pool.usage();
    StepRecord record = open;
    if (record.refused == 0) record.set_levels(usage);
    return record;
  }

  Pool& pool;
  Policy policy{0, 0};
  StepLog log;
  StepRecord open;  // the step under way
  Bytes peak = 0;
  Bytes epoch_peak = 0;
  std::list<Bytes> watches;
  Bytes garbage_freed = 0;
  std::int64_t failures = 0;
  Bytes next_system_check = 0;  // the reserved size at which to ask the system what is left
};

}  // namespace torchmem::memory
