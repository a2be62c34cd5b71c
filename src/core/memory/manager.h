// Stands between LibTorch and each device's pool: it finds where steps end, logs them, and asks
// the host language to collect its garbage.
#pragma once

#include <functional>
#include <mutex>
#include <thread>

#include "core/memory/backward_watch.h"
#include "core/memory/ledger.h"

namespace torchmem::memory {

// The host's garbage collector. Neither function may throw, and no lock is held while they run.
struct Collector {
  std::function<void(Collection)> on_main_thread;
  // For the threads of a backward pass, while the main thread waits for it. May be empty.
  std::function<void(Collection)> from_backward;
};

struct Stats : Usage, Capacity {
  Bytes peak = 0;
  Bytes garbage_freed = 0;
  std::int64_t failures = 0;
  std::int64_t steps = 0;
  std::int64_t collections = 0;
  double collection_seconds = 0;
};

// The thread that constructs it is the host's main thread.
class Manager {
 public:
  void add(Pool& pool);
  std::vector<c10::Device> devices();

  // What a device's allocator calls.
  c10::DataPtr allocate(Pool& pool, Bytes size);

  void manage(Collector collector);
  void unmanage();
  bool is_managing() const { return managing_; }
  // Returns the old limit.
  Bytes set_limit(c10::Device device, Bytes limit);

  // The host reports each of its collections, and whether its user asked for it.
  void host_collected(bool by_user);
  // Collects now, managing or not, and books what it frees.
  void collect_with(const std::function<void(Collection)>& collector, Collection kind);

  // Closes a step, or extends the one that backward has just closed. Returns its number.
  std::int64_t mark_step();
  // Returns the peak since the last call. No later mark_step() extends a step of this epoch.
  Bytes close_epoch(c10::Device device);
  // The log, with the open step last if an allocation failed in it.
  std::vector<StepRecord> steps(c10::Device device);
  void clear_log();

  Stats stats(c10::Device device);
  // Returns the old peak.
  Bytes reset_peak(c10::Device device);
  // Returns the bytes released.
  Bytes release(c10::Device device);
  bool has_headroom(c10::Device device, Bytes size);

  // A peak of its own, which mem_reset_peak() and other watches leave alone.
  class PeakWatch {
   public:
    PeakWatch(Manager& manager, c10::Device device);
    PeakWatch(const PeakWatch&) = delete;
    PeakWatch& operator=(const PeakWatch&) = delete;
    ~PeakWatch();
    // The peak since the last call.
    Bytes take();

   private:
    Manager& manager_;
    Ledger* ledger_;
    std::list<Bytes>::iterator peak_;
  };

  // While it lives, work is no part of the host's loop: it makes no steps, leaves no mark on the
  // log, and causes a collection only when memory runs short.
  class Aside {
   public:
    explicit Aside(Manager& manager);
    Aside(const Aside&) = delete;
    Aside& operator=(const Aside&) = delete;
    ~Aside();

   private:
    struct Suspended {
      StepRecord step;
      Bytes epoch_peak;
    };
    Manager& manager_;
    std::vector<Suspended> suspended_;
  };

  // Keeps the cache on while it lives.
  class CacheHold {
   public:
    explicit CacheHold(Manager& manager);
    CacheHold(const CacheHold&) = delete;
    CacheHold& operator=(const CacheHold&) = delete;
    ~CacheHold();

   private:
    Manager& manager_;
  };

 private:
  using Lock = std::lock_guard<std::mutex>;

  enum class Phase : std::uint8_t { kForward, kAfterBackward, kOptimizer };

  Ledger& ledger(c10::Device device);
  void update_caching();
  bool on_main_thread() const { return std::this_thread::get_id() == main_thread_; }
  void follow_steps(Pool& pool, Bytes size);
  void close_finished_step();
  void settle_steps();
  void close_step(bool extend);
  void make_room(Pool& pool, Bytes size);
  bool system_is_short(Pool& pool, Bytes size);
  bool collect(Collection kind);
  bool collect_in_stages();
  void release_idle();

  const std::thread::id main_thread_ = std::this_thread::get_id();
  BackwardWatch backward_;
  std::atomic<bool> managing_{false};
  std::atomic<bool> collecting_{false};
  std::atomic<int> asides_{0};

  // Only the main thread touches these three.
  Phase phase_ = Phase::kForward;
  std::uint64_t nodes_at_step_end_ = 0;
  bool extendable_ = false;  // by mark_step()

  std::mutex mutex_;  // guards what follows
  std::list<Ledger> ledgers_;
  Collector collector_;
  int cache_holds_ = 0;
  std::int64_t logged_steps_ = 0;
  Moment step_start_{0, steady_seconds()};
  double last_step_seconds_ = 0;
  std::int64_t collections_ = 0;
  double collection_seconds_ = 0;
};

}  // namespace torchmem::memory
