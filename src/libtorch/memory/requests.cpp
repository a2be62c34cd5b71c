#include "libtorch/memory/requests.h"

#include <ATen/Parallel.h>

#include "core/memory/live_meter.h"
#include "core/memory/request_trace.h"
#include "libtorch/memory/census_call.h"
#include "libtorch/memory/engine.h"
#include "libtorch/memory/spill/pager.h"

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

// A collection may run the host's finalizers in the middle of an operation. Their own operations
// need their tensors back like any other.
class InterceptAgain {
 public:
  InterceptAgain() { c10::impl::tls_set_dispatch_key_excluded(kInterceptKey, false); }
  ~InterceptAgain() { c10::impl::tls_set_dispatch_key_excluded(kInterceptKey, was_excluded_); }

 private:
  const bool was_excluded_ = c10::impl::tls_is_dispatch_key_excluded(kInterceptKey);
};

Caller current_caller() {
  if (at::in_parallel_region()) return Caller::kParallelLoop;
  return is_in_hosts_backward() ? Caller::kBackward : Caller::kOther;
}

// `overdraft` is the pool for a new block, and null for a tensor that comes back.
c10::DataPtr serve(Manager& manager, Pool& pool, Bytes size, c10::function_ref<c10::DataPtr()> take,
                   AllocatingPool* overdraft) {
  const InterceptAgain intercepting;
  const Caller caller = current_caller();
  manager.before_request(pool, size, caller);
  if (const auto meter = Active<LiveMeter>::get()) {
    meter->measure(pool, size, caller, Pager::instance(), overdraft == nullptr);
  }
  if (const auto trace = Active<RequestTrace>::get()) {
    trace->note(pool, size, caller, current_node());
  }
  for (int attempt = 0;;) {
    try {
      c10::DataPtr data = take();
      note_granted(manager, pool, size, caller);
      return data;
    } catch (const c10::OutOfMemoryError& error) {
      if (manager.spill_more(pool, size, caller)) continue;
      if (manager.relieve(pool, size, attempt++, caller)) continue;
      // The room may be there, as garbage. The first request after the loop collects it, or fails.
      const bool may_overdraw = caller == Caller::kParallelLoop && overdraft != nullptr;
      if (c10::DataPtr data = may_overdraw ? overdraft->overdraw(size) : c10::DataPtr{}) {
        manager.note_recovery();
        return data;
      }
      const std::string failure = Pager::instance().last_stop_text();
      const std::string place = note_refused(manager, pool, size, caller);
      throw WatchedError(manager,
                         error.msg() +
                             (failure.empty() ? "" : "\nSpilling stopped, as " + failure + ".") +
                             (place.empty() ? "" : "\n" + place));
    }
  }
}

}  // namespace

c10::DataPtr request(Manager& manager, AllocatingPool& pool, Bytes size) {
  return serve(manager, pool, size, [&] { return pool.allocate(size); }, &pool);
}

c10::DataPtr request_return(Manager& manager, Pool& pool, Bytes size,
                            c10::function_ref<c10::DataPtr()> take) {
  return serve(manager, pool, size, take, nullptr);
}

c10::DataPtr request_if_free(Manager& manager, AllocatingPool& pool, Bytes size) {
  const InterceptAgain intercepting;
  manager.spill_ahead(pool, size, current_caller());
  try {
    return pool.allocate(size);
  } catch (const c10::OutOfMemoryError&) {
    return {};
  }
}

c10::OutOfMemoryError refusal(const char* device, Bytes size, const std::string& levels) {
  return {c10::str("torchmem: ", device, " out of memory. Tried to allocate ", format_bytes(size),
                   " (", levels, ").\nRun mem_diagnose() to see why.")};
}

}  // namespace torchmem::memory
