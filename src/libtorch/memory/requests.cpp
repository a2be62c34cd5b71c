#include "libtorch/memory/requests.h"

#include <ATen/Parallel.h>

#include "core/memory/live_meter.h"
#include "core/memory/request_trace.h"
#include "libtorch/memory/census_call.h"
#include "libtorch/memory/engine.h"
#include "libtorch/memory/spill/store.h"

namespace torchmem::memory {
namespace {

// Some callers expect a refusal: cuDNN asks for a large workspace first, and takes another plan if
// it cannot have it. They drop the error unread, whereas one that reaches the user is read.
class WatchedError final : public c10::OutOfMemoryError {
 public:
  WatchedError(Manager& manager, const std::string& message)
      : c10::OutOfMemoryError(message), reading_(std::make_shared<Reading>(manager)) {}

  const char* what() const noexcept override { return what_without_backtrace(); }
  const char* what_without_backtrace() const noexcept override {
    reading_->happened = true;
    return c10::OutOfMemoryError::what_without_backtrace();
  }

 private:
  struct Reading {
    explicit Reading(Manager& owner) : manager(owner) {}
    ~Reading() {
      if (!happened) manager.note_recovery();
    }
    Manager& manager;
    std::atomic<bool> happened{false};
  };

  std::shared_ptr<Reading> reading_;
};

}  // namespace

c10::DataPtr request(Manager& manager, AllocatingPool& pool, Bytes size) {
  const Caller caller = at::in_parallel_region() ? Caller::kParallelLoop
                        : is_in_hosts_backward() ? Caller::kBackward
                                                 : Caller::kOther;
  manager.before_request(pool, size, caller);
  if (const auto meter = Active<LiveMeter>::get()) {
    meter->measure(pool, size, caller, SpillStore::instance());
  }
  if (const auto trace = Active<RequestTrace>::get()) {
    trace->note(pool, size, caller, current_node());
  }
  for (int attempt = 0;; ++attempt) {
    try {
      c10::DataPtr data = pool.allocate(size);
      note_granted(manager, pool, size, caller);
      return data;
    } catch (const c10::OutOfMemoryError& error) {
      if (manager.relieve(pool, size, attempt, caller)) continue;
      // The room may be there, as garbage. The first request after the loop collects it, or fails.
      if (c10::DataPtr data =
              caller == Caller::kParallelLoop ? pool.overdraw(size) : c10::DataPtr{}) {
        manager.note_recovery();
        return data;
      }
      const std::string failure = SpillStore::instance().last_stop_text();
      const std::string place = note_refused(manager, pool, size, caller);
      throw WatchedError(manager,
                         error.msg() +
                             (failure.empty() ? "" : "\nSpilling stopped, as " + failure + ".") +
                             (place.empty() ? "" : "\n" + place));
    }
  }
}

c10::OutOfMemoryError refusal(const char* device, Bytes size, const std::string& levels) {
  return {c10::str("torchmem: ", device, " out of memory. Tried to allocate ", format_bytes(size),
                   " (", levels, ").\nRun mem_diagnose() to see why.")};
}

}  // namespace torchmem::memory
