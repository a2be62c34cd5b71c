#include "core/memory/manager.h"

#include <algorithm>
#include <utility>

#include "core/memory/system.h"

namespace torchmem::memory {
namespace {

// Cached blocks go back to the system after this long without use, on either clock.
constexpr std::int64_t kIdleSteps = 2;
constexpr double kIdleSeconds = 2;

// The most that a pool could hold, if it left `reserve` of the device free.
Bytes room_beside(Pool& pool, const Usage& usage, Bytes reserve) {
  const Bytes free = pool.capacity().free;
  if (free == kUnknown) return usage.limit;
  return std::clamp<Bytes>(free + usage.reserved - reserve, 0, usage.limit);
}

}  // namespace

Bytes headroom(Pool& pool) {
  const Usage usage = pool.usage();
  return std::max<Bytes>(room_beside(pool, usage, 0) - usage.allocated, 0);
}

Bytes room_in(Pool& pool) {
  return room_beside(pool, pool.usage(), pool.traits.is_main_memory ? ShortageWatch::kReserve : 0);
}

Manager::Device::Device(Pool& device_pool, double budget, double now)
    : pool(device_pool), recorder(device_pool), policy(device_pool.traits, budget, now) {}

void Manager::add(Pool& pool) {
  const Lock lock(mutex_);
  journal_.add(pool, devices_.emplace_back(pool, budget_, clock_()).recorder);
  pool.start_step(step_start_.step);
  pool.set_caching(managing_ || cache_holds_ > 0);
}

std::vector<Pool*> Manager::pools() {
  const Lock lock(mutex_);
  std::vector<Pool*> found;
  for (const Device& each : devices_) found.push_back(&each.pool);
  return found;
}

Pool* Manager::find(const std::string& name) {
  for (Pool* pool : pools()) {
    if (pool->traits.name == name) return pool;
  }
  return nullptr;
}

Manager::Device& Manager::device(const Pool& pool) {
  return *std::find_if(devices_.begin(), devices_.end(),
                       [&](const Device& each) { return &each.pool == &pool; });
}

void Manager::set_managing(bool on) {
  std::unique_lock<std::mutex> lock(mutex_);
  const bool has_failed = std::any_of(devices_.begin(), devices_.end(), [](const Device& each) {
    return each.recorder.has_refusal();
  });
  lock.unlock();
  // The log has to say whether the step that failed was managed.
  if (has_failed && on != managing_ && asides_ == 0) close(tracker_.mark());
  managing_ = on;
  hold_cache(0);
  if (on) return;
  for (Pool* pool : pools()) pool->set_limit(kNoLimit);
}

void Manager::set_budget(double share) {
  const Lock lock(mutex_);
  budget_ = share;
  for (Device& each : devices_) each.policy.set_budget(share);
}

void Manager::set_spiller(Spiller* spiller) {
  const Lock lock(mutex_);
  spiller_ = spiller;
  for (Device& each : devices_) each.spilling = {};
}

void Manager::hold_cache(int change) {
  const Lock lock(mutex_);
  cache_holds_ += change;
  for (Device& each : devices_) each.pool.set_caching(managing_ || cache_holds_ > 0);
}

// Whether this is the host's own loop, between its backward passes.
bool Manager::is_in_loop() const {
  return on_main_thread() && asides_ == 0 && tracker_.running_passes() == 0 &&
         !collector_.is_running();
}

void Manager::before_request(Pool& pool, Bytes size, Caller caller) {
  const bool in_loop = caller == Caller::kOther && is_in_loop();
  if (in_loop) {
    const Activity now = activity_();
    close(tracker_.take_finished(now));
    close(tracker_.follow(now));
    step_marks_.note_request(now.nodes);
    phases_.note_request(now, tracker_.completed_passes(), size);
  } else if (tracker_.running_passes() > 0 && asides_ == 0) {
    phases_.note_backward();
  }
  Device* over_goal = nullptr;
  bool must_spill = false;
  bool is_short = false;
  {
    const Lock lock(mutex_);
    Device& asked = device(pool);
    if (knows_phases_) {
      for (Device& each : devices_) each.recorder.note_phase(phase());
    }
    if (tracker_.running_passes() > 0) asked.recorder.note_backward(size);
    if (!managing_) return;
    journal_.note_request(pool, size);
    for (Device& each : devices_) {
      // A sampled pool has no requests of its own, so it is read along with main memory.
      if (&each != &asked && (each.pool.traits.exact || !pool.traits.is_main_memory)) continue;
      const Usage usage = each.pool.usage();
      const Bytes request = &each == &asked ? size : 0;
      each.policy.note_request(usage.allocated, asides_ == 0 && tracker_.running_passes() > 0);
      if (each.spilling.is_ahead()) {
        must_spill = must_spill || each.spilling.is_over(usage.allocated + request, size);
      } else if (asides_ == 0) {
        if (each.policy.due_for_request(usage.allocated, request)) over_goal = &each;
        if (each.policy.postpones(usage.allocated, request)) each.recorder.note_postponed();
      }
      is_short = is_short || (each.pool.traits.is_main_memory &&
                              each.shortage.is_short(each.pool, usage, size));
    }
  }
  if (over_goal != nullptr) hold_to_goal(*over_goal, &over_goal->pool == &pool ? size : 0, caller);
  if (must_spill) spill_ahead(pool, size, caller);
  if (is_short) relieve_system(pool, size, caller);
}

void Manager::release(Pool& pool) {
  if (Spiller* const active = spiller_) active->release();
  pool.release();
}

void Manager::note_recovery() {
  const Lock lock(mutex_);
  for (Device& each : devices_) each.recorder.note_recovery();
}

void Manager::release_idle() {
  const Moment cutoff{step_start_.step - kIdleSteps,
                      clock_() - std::max(kIdleSeconds, kIdleSteps * last_step_seconds_)};
  for (Device& each : devices_) each.pool.release_idle(cutoff);
  if (Spiller* const active = spiller_) active->release_idle(cutoff.seconds);
}

void Manager::host_collected(bool by_user) {
  // During a pass, R torch collects on behalf of a thread that holds a GPU allocator's lock.
  if (collector_.is_running() || tracker_.running_passes() > 0) return;
  const Lock lock(mutex_);
  journal_.note_process();
  if (!by_user) return release_idle();
  for (Device& each : devices_) release(each.pool);
}

void Manager::close(Boundary boundary) {
  if (boundary == Boundary::kNone) return;
  StepEnd end;
  end.extends = boundary == Boundary::kUpdate;
  end.managed = managing_;
  bool is_probe = false;
  {
    const Lock lock(mutex_);
    // A failure gets a step of its own, so that it shows as one.
    for (const Device& each : devices_) end.extends = end.extends && !each.recorder.has_refusal();
    // Steps 2, 4, 8 and so on end in a collection anyway, so that the log shows a small leak too.
    const std::int64_t step = logged_steps_ + 1;
    is_probe = boundary == Boundary::kStep && step > 1 && (step & (step - 1)) == 0;
    for (Device& each : devices_) {
      const Bytes peak = each.recorder.end_step(each.pool.usage().allocated);
      if (!end.extends) each.policy.note_peak(peak);
    }
  }
  end.exact = managing_ && collect_at_rest(is_probe);

  const Lock lock(mutex_);
  if (boundary == Boundary::kPiece) return;
  end.resident = resident_bytes();
  const double now = clock_();
  end.seconds = now - std::exchange(step_start_.seconds, now);
  if (!end.extends) {
    last_step_seconds_ = end.seconds;
    ++step_start_.step;
    ++logged_steps_;
    step_marks_.end_step();
  }
  end.step = logged_steps_;
  for (Device& each : devices_) {
    each.recorder.note_outside(outside(each.pool));
    each.recorder.log_step(end);
    each.pool.start_step(step_start_.step);
    if (!end.extends && each.spilling.is_ahead()) each.spilling.end_step(room_in(each.pool));
  }
  journal_.note_step();
}

void Manager::begin_pieces() {
  settle_steps();
  tracker_.hold();
}

void Manager::end_pieces(bool completed) {
  tracker_.release();
  if (completed) note_recovery();
}

void Manager::close_finished_step() {
  if (is_in_loop()) close(tracker_.take_finished(activity_()));
}

std::int64_t Manager::mark_step() {
  close(tracker_.mark());
  const Lock lock(mutex_);
  return logged_steps_;
}

void Manager::settle_steps() {
  close_finished_step();
  close(tracker_.settle());
}

Bytes Manager::close_epoch(Pool& pool) {
  settle_steps();
  const Lock lock(mutex_);
  return device(pool).recorder.close_epoch();
}

PhasePeaks Manager::take_phase_peaks(Pool& pool) {
  phases_.end_evaluation();
  const Lock lock(mutex_);
  return device(pool).recorder.take_phase_peaks();
}

std::vector<StepRecord> Manager::steps(Pool& pool) {
  close_finished_step();
  const Lock lock(mutex_);
  return device(pool).recorder.records(open_step());
}

StepRecord Manager::step_so_far(Pool& pool) {
  const Lock lock(mutex_);
  return device(pool).recorder.so_far(open_step());
}

StepEnd Manager::open_step() const {
  const double seconds = clock_() - step_start_.seconds;
  return {logged_steps_ + 1, seconds, false, false, managing_, resident_bytes()};
}

void Manager::with_journal(FunctionRef<void(Journal&)> use) {
  const Lock lock(mutex_);
  use(journal_);
}

void Manager::clear_log() {
  ++log_number_;
  tracker_.restart();
  phases_.restart(tracker_.completed_passes());
  const Lock lock(mutex_);
  for (Device& each : devices_) {
    each.recorder.restart();
    each.policy = Policy(each.pool.traits, budget_, clock_());
    each.shortage = {};
  }
  logged_steps_ = 0;
  step_start_.seconds = clock_();
  journal_.restart();
}

Stats Manager::stats(Pool& pool) {
  const Lock lock(mutex_);
  Recorder& recorder = device(pool).recorder;
  return {pool.usage(),        pool.capacity(), recorder.peak(), recorder.garbage_freed(),
          recorder.failures(), logged_steps_,   collections_,    collection_seconds_,
          outside(pool)};
}

Bytes Manager::outside(const Pool& pool) {
  Spiller* const active = spiller_;
  return active != nullptr ? active->outside(pool) : 0;
}

Bytes Manager::reset_peak(Pool& pool) {
  const Lock lock(mutex_);
  return device(pool).recorder.reset_peak();
}

Manager::PeakWatch::PeakWatch(Manager& manager, Pool& pool) : manager_(manager) {
  const Lock lock(manager.mutex_);
  recorder_ = &manager.device(pool).recorder;
  watch_ = recorder_->add_watch();
}

Manager::PeakWatch::~PeakWatch() {
  const Lock lock(manager_.mutex_);
  recorder_->remove_watch(watch_);
}

Bytes Manager::PeakWatch::take() {
  const Lock lock(manager_.mutex_);
  return recorder_->take(watch_);
}

Manager::Aside::Aside(Manager& manager) : manager_(manager) {
  manager.settle_steps();
  const Lock lock(manager.mutex_);
  for (Device& each : manager.devices_) suspended_.push_back(each.recorder.suspend());
  ++manager.asides_;
}

Manager::Aside::~Aside() {
  if (--manager_.asides_ == 0) manager_.tracker_.restart();
  const Lock lock(manager_.mutex_);
  // A device that was first used meanwhile had nothing to suspend.
  suspended_.resize(manager_.devices_.size());
  auto was = suspended_.begin();
  for (Device& each : manager_.devices_) each.recorder.resume(*was++);
}

}  // namespace torchmem::memory
