// Joins the parts of the memory layer, and holds the lock that they share. The tracker finds where
// steps end, each device's recorder logs them, its policy says when to collect, and the collector
// reaches the host.
#pragma once

#include <list>
#include <mutex>

#include "core/function_ref.h"
#include "core/memory/collector.h"
#include "core/memory/journal.h"
#include "core/memory/policy.h"
#include "core/memory/recorder.h"
#include "core/memory/shortage.h"
#include "core/memory/spilling.h"
#include "core/memory/step_marks.h"
#include "core/memory/steps.h"

namespace torchmem::memory {

struct Stats : Usage, Capacity {
  Bytes peak = 0;
  Bytes garbage_freed = 0;
  std::int64_t failures = 0;
  std::int64_t steps = 0;
  std::int64_t collections = 0;
  double collection_seconds = 0;
  Bytes outside = 0;  // spilled, and not yet back
};

// The thread that constructs it is the host's main thread.
class Manager {
  struct Device;

 public:
  // Without `activity` it cannot tell a loop's phases apart. The clock is in seconds.
  explicit Manager(const std::function<Activity()>& activity = {},
                   std::function<double()> clock = steady_seconds)
      : activity_(activity ? activity : [] { return Activity{}; }),
        knows_phases_(activity),
        clock_(std::move(clock)) {}

  void add(Pool& pool);
  std::vector<Pool*> pools();
  // Null where there is none of that name.
  Pool* find(const std::string& name);

  void connect(HostCollector host) { collector_.connect(std::move(host)); }
  bool on_main_thread() const { return collector_.on_main_thread(); }
  // Switching it off lifts every limit.
  void set_managing(bool on);
  bool is_managing() const { return managing_; }
  bool is_aside() const { return asides_ > 0; }
  // How often the log has been cleared.
  std::int64_t log_number() const { return log_number_; }
  // The share of the time that collections within steps may take.
  void set_budget(double share);
  // With a spiller, it makes room by spilling too. Null ends that.
  void set_spiller(Spiller* spiller);
  StepTracker& tracker() { return tracker_; }
  PhaseTracker& phases() { return phases_; }
  bool knows_phases() const { return knows_phases_; }
  // That of the loop's latest request. It is cheap, and safe on any thread.
  Phase phase() const { return phases_.phase(); }
  // For the main thread, which alone changes them.
  const StepMarks& step_marks() const { return step_marks_; }

  // What an allocator calls: this before each request, or now and then if it is sampled,
  void before_request(Pool& pool, Bytes size, Caller caller);
  // these two each time that a request has failed, to learn whether to try again (the first is the
  // quick way of a loop that spills, and uses up no attempt),
  bool spill_more(Pool& pool, Bytes size, Caller caller);
  bool relieve(Pool& pool, Bytes size, int attempt, Caller caller);
  // and this if the failure was then handled, so that the step went on.
  void note_recovery();

  // For a spiller that brings tensors back. It may fetch as much as the slack ahead of time, and
  // makes room for that with spill_ahead().
  Bytes spill_slack(Pool& pool);
  void spill_ahead(Pool& pool, Bytes size, Caller caller);
  void note_fetched(Pool& pool, Bytes size);

  // The host reports each of its own collections, and whether its user asked for it.
  void host_collected(bool by_user);
  // A loop is about to call its model again. In inference the last results are then garbage.
  // `is_inference` is asked only if that matters.
  void collect_between_calls(const std::function<bool()>& is_inference);
  // Returns a pool's cache to the system, and the spill file's unused space to the disk.
  void release(Pool& pool);
  // Collects now, managing or not, and books what that frees. False where this thread cannot.
  bool collect(Collection kind, Caller caller = Caller::kOther);
  // Collects in full until that frees nothing more. A dropped graph of the host's own autograd
  // functions gives up only one of them to each collection. False if it cannot collect, or has
  // given up for lack of time.
  bool collect_all(Caller caller = Caller::kOther);

  // Between these, all backward passes make one step. If it is `completed`, it has recovered from
  // whatever was refused.
  void begin_pieces();
  void end_pieces(bool completed);
  // Closes the step whose backward pass has ended, if there is one.
  void close_finished_step();
  // Closes a step, or extends the one that backward has just closed. Returns its number.
  std::int64_t mark_step();
  // Returns the peak since the last call. No later mark_step() extends a step of this epoch.
  Bytes close_epoch(Pool& pool);
  // The peaks by phase since the last call.
  PhasePeaks take_phase_peaks(Pool& pool);
  // The log, with the open step last if a request failed in it.
  std::vector<StepRecord> steps(Pool& pool);
  // The open step, as far as it has come.
  StepRecord step_so_far(Pool& pool);
  void clear_log();
  // Calls `use`, under the lock, with what copies the log to a file.
  void with_journal(FunctionRef<void(Journal&)> use);

  Stats stats(Pool& pool);
  // Returns the old peak.
  Bytes reset_peak(Pool& pool);

  // A peak of its own, which reset_peak() and other watches leave alone.
  class PeakWatch {
   public:
    PeakWatch(Manager& manager, Pool& pool);
    PeakWatch(const PeakWatch&) = delete;
    PeakWatch& operator=(const PeakWatch&) = delete;
    ~PeakWatch();
    // The peak since the last call.
    Bytes take();

   private:
    Manager& manager_;
    Recorder* recorder_;
    Recorder::Watch watch_;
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
    Manager& manager_;
    std::vector<Recorder::Suspended> suspended_;
  };

  // Keeps the cache on while it lives.
  class CacheHold {
   public:
    explicit CacheHold(Manager& manager) : manager_(manager) { manager.hold_cache(1); }
    CacheHold(const CacheHold&) = delete;
    CacheHold& operator=(const CacheHold&) = delete;
    ~CacheHold() { manager_.hold_cache(-1); }

   private:
    Manager& manager_;
  };

 private:
  using Lock = std::lock_guard<std::mutex>;

  struct Device {
    Device(Pool& device_pool, double budget, double now);
    Pool& pool;
    Recorder recorder;
    Policy policy;
    ShortageWatch shortage;
    SpillPolicy spilling;
  };

  Device& device(const Pool& pool);
  void hold_cache(int change);
  bool is_in_loop() const;
  void settle_steps();
  StepEnd open_step() const;
  void close(Boundary boundary);
  void release_idle();
  Bytes outside(const Pool& pool);

  // In collecting.cpp, with collect() and collect_all().
  using Booking = FunctionRef<void(Device&, const Outcome&)>;
  bool run_collection(Collection kind, Caller caller, Booking book);
  void hold_to_goal(Device& asked, Bytes size, Caller caller);
  bool collect_at_rest(bool is_probe);
  bool collect_for(const std::vector<Device*>& asking, Collection kind);
  // What each pool has allocated, and whether any has less now.
  std::vector<Bytes> levels();
  bool has_freed_since(const std::vector<Bytes>& before);

  // In relief.cpp, with relieve().
  void relieve_system(Pool& pool, Bytes size, Caller caller);
  bool spill_for_refused(Pool& pool, Bytes size, Caller caller);
  Bytes spill(Spiller& spiller, Pool& pool, Bytes size, Bytes at_least);

  const std::function<Activity()> activity_;
  const bool knows_phases_;
  const std::function<double()> clock_;
  StepTracker tracker_;
  PhaseTracker phases_;
  StepMarks step_marks_;
  Collector collector_;
  std::atomic<bool> managing_{false};
  std::atomic<int> asides_{0};
  std::atomic<std::int64_t> log_number_{0};
  std::atomic<Spiller*> spiller_{nullptr};

  std::mutex mutex_;  // guards what follows
  std::list<Device> devices_;
  double budget_ = kDefaultBudget;
  int cache_holds_ = 0;
  std::int64_t logged_steps_ = 0;
  Moment step_start_{0, clock_()};
  double last_step_seconds_ = 0;
  std::int64_t collections_ = 0;
  double collection_seconds_ = 0;
  Journal journal_{[this] { return open_step(); }};
};

// What a pool can still give: the least of what its limit and its device have left.
Bytes headroom(Pool& pool);
// The most that it could hold in all. The system keeps a reserve of main memory.
Bytes room_in(Pool& pool);

}  // namespace torchmem::memory
