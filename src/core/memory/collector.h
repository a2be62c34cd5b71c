// The way to the host's garbage collector: which threads can reach it, and one collection at a
// time.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "core/memory/types.h"

namespace torchmem::memory {

using Collect = std::function<void(Collection)>;

struct HostCollector {
  Collect on_main_thread;
  // For the threads of a backward pass, while the main thread waits for it. May be empty.
  Collect from_backward;
};

// Where a thread stands.
enum class Caller : std::uint8_t {
  kOther,
  kBackward,      // running a backward pass that the host started and is waiting for
  kParallelLoop,  // other threads are using the tensors meanwhile, so it cannot collect
};

// The thread that constructs it is the host's main thread.
class Collector {
 public:
  void connect(HostCollector host) {
    const std::lock_guard<std::mutex> lock(mutex_);
    host_ = std::move(host);
  }

  bool on_main_thread() const { return std::this_thread::get_id() == main_thread_; }
  bool is_running() const { return running_; }

  // Calls `body` with the function that collects from here, unless there is none or a collection is
  // already running, and says whether it did. No lock is held meanwhile, and `body` may throw.
  template <class Body>
  bool run(Caller caller, const Body& body) {
    const Collect collect = reach(caller);
    if (!collect || running_.exchange(true)) return false;
    const struct Done {
      std::atomic<bool>& running;
      ~Done() { running = false; }
    } done{running_};
    body(collect);
    return true;
  }

 private:
  Collect reach(Caller caller) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (caller == Caller::kParallelLoop) return {};
    if (on_main_thread()) return host_.on_main_thread;
    return caller == Caller::kBackward ? host_.from_backward : Collect{};
  }

  const std::thread::id main_thread_ = std::this_thread::get_id();
  std::atomic<bool> running_{false};
  std::mutex mutex_;
  HostCollector host_;
};

}  // namespace torchmem::memory
