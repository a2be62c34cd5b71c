#include "core/memory/manager.h"

#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/graph_task.h>

#include "core/error.h"

namespace torchmem::memory {
namespace {

// Cached blocks go back to the system after this long without use.
constexpr std::int64_t kIdleSteps = 2;
constexpr double kIdleSeconds = 2;

constexpr Bytes kSystemCheckInterval = 64 * kMiB;
constexpr Bytes kSystemReserve = 256 * kMiB;  // for the host, and for growth between checks
constexpr Bytes kSurelyFits = 16 * kMiB;      // not worth asking the system about

}  // namespace

void Manager::add(Pool& pool) {
  const Lock lock(mutex_);
  ledgers_.emplace_back(pool);
  pool.start_step(step_start_.step);
  update_caching();
}

std::vector<c10::Device> Manager::devices() {
  const Lock lock(mutex_);
  std::vector<c10::Device> found;
  for (const Ledger& books : ledgers_) found.push_back(books.pool.device());
  return found;
}

Ledger& Manager::ledger(c10::Device device) {
  for (Ledger& books : ledgers_) {
    if (books.pool.device() == device) return books;
  }
  throw InputError("`device` must be one whose memory torchmem can count, not ", device, ".");
}

void Manager::update_caching() {
  for (Ledger& books : ledgers_) books.pool.set_caching(managing_ || cache_holds_ > 0);
}

c10::DataPtr Manager::allocate(Pool& pool, Bytes size) {
  if (asides_ == 0) follow_steps(pool, size);
  if (managing_) make_room(pool, size);
  for (int attempt = 0;; ++attempt) {
    try {
      return pool.allocate(size);
    } catch (const c10::OutOfMemoryError&) {
      // A second full collection frees what the first one's finalizers let go of.
      if (attempt < 3 && collect(attempt == 0 ? Collection::kMinor : Collection::kFull)) continue;
      const Lock lock(mutex_);
      Ledger& books = ledger(pool.device());
      ++books.failures;
      books.open.refused = size;
      books.open.set_levels(pool.usage());
      books.open.allocated = books.open.kept;
      books.open.exact = attempt > 1;
      throw;
    }
  }
}

void Manager::follow_steps(Pool& pool, Bytes size) {
  if (backward_.observe()) {
    const Lock lock(mutex_);
    ledger(pool.device()).open.backward += size;
    return;
  }
  if (!on_main_thread() || collecting_ || at::in_parallel_region()) return;
  close_finished_step();
  // An optimizer follows backward with gradients off. Its peak belongs to the same step, and its
  // temporaries, several times the size of the weights, should not sit under the next one's.
  // A custom autograd node turns gradients off too, but it has taken a sequence number by then.
  const bool made_nodes = at::sequence_number::peek() != nodes_at_step_end_;
  const bool gradients = c10::GradMode::is_enabled();
  if (phase_ == Phase::kOptimizer && (gradients || made_nodes)) close_step(true);
  if (phase_ == Phase::kAfterBackward && made_nodes) phase_ = Phase::kForward;
  if (phase_ == Phase::kAfterBackward && !gradients) phase_ = Phase::kOptimizer;
}

void Manager::make_room(Pool& pool, Bytes size) {
  bool overdue = false;
  if (on_main_thread() && asides_ == 0 && !backward_.is_running()) {
    const Lock lock(mutex_);
    overdue = ledger(pool.device()).policy.is_overdue(pool.usage().allocated);
  }
  if (overdue) collect_in_stages();
  if (system_is_short(pool, size)) {
    collect(Collection::kFull);
    pool.release();
  }
}

bool Manager::system_is_short(Pool& pool, Bytes size) {
  if (!pool.overcommits()) return false;
  const Lock lock(mutex_);
  Ledger& books = ledger(pool.device());
  const Usage usage = pool.usage();
  books.next_system_check =
      std::min(books.next_system_check, usage.reserved + kSystemCheckInterval);
  if (size < books.next_system_check - usage.reserved) return false;
  books.next_system_check = usage.reserved + kSystemCheckInterval;
  const Bytes free = pool.capacity().free;
  if (free == kUnknown || size <= free + (usage.reserved - usage.allocated) - kSystemReserve) {
    return false;
  }
  return books.policy.may_hold_garbage(usage.allocated);
}

// Returns false where this thread cannot collect.
bool Manager::collect(Collection kind) {
  if (!managing_ || at::in_parallel_region()) return false;
  std::function<void(Collection)> collector;
  {
    const Lock lock(mutex_);
    if (on_main_thread()) {
      collector = collector_.on_main_thread;
    } else if (torch::autograd::get_current_graph_task_id() >= 0) {
      collector = collector_.from_backward;
    }
    for (Ledger& books : ledgers_) books.policy.interrupt();
  }
  if (!collector || collecting_) return false;
  collect_with(collector, kind);
  return true;
}

void Manager::collect_with(const std::function<void(Collection)>& collector, Collection kind) {
  if (collecting_.exchange(true)) return;
  std::vector<Bytes> before;
  {
    const Lock lock(mutex_);
    for (Ledger& books : ledgers_) before.push_back(books.pool.usage().allocated);
  }
  const double started = steady_seconds();
  collector(kind);
  const double finished = steady_seconds();

  const Lock lock(mutex_);
  ++collections_;
  collection_seconds_ += finished - started;
  auto books = ledgers_.begin();
  for (const Bytes was : before) {
    const Bytes now = books->pool.usage().allocated;
    books->policy.collected(kind, was, now, started, finished);
    books->garbage_freed += std::max<Bytes>(was - now, 0);
    books->open.garbage_freed += std::max<Bytes>(was - now, 0);
    ++books->open.collections;
    ++books;
  }
  release_idle();
  collecting_ = false;
}

// A minor collection, and a full one if too much survives. Returns whether the full one ran.
bool Manager::collect_in_stages() {
  if (!collect(Collection::kMinor)) return false;
  bool full = false;
  {
    const Lock lock(mutex_);
    for (Ledger& books : ledgers_) {
      full = full || books.policy.wants_full(books.pool.usage().allocated, steady_seconds());
    }
  }
  return full && collect(Collection::kFull);
}

void Manager::release_idle() {
  const Moment cutoff{step_start_.step - kIdleSteps,
                      steady_seconds() - std::max(kIdleSeconds, kIdleSteps * last_step_seconds_)};
  for (Ledger& books : ledgers_) books.pool.release_idle(cutoff);
}

void Manager::host_collected(bool by_user) {
  if (collecting_) return;
  const Lock lock(mutex_);
  if (!by_user) return release_idle();
  for (Ledger& books : ledgers_) books.pool.release();
}

void Manager::close_finished_step() {
  if (!on_main_thread() || collecting_ || at::in_parallel_region() || !backward_.take_ended())
    return;
  close_step(false);
  phase_ = Phase::kAfterBackward;
  nodes_at_step_end_ = at::sequence_number::peek();
  extendable_ = true;
}

void Manager::close_step(bool extend) {
  phase_ = Phase::kForward;
  bool wanted = false;
  {
    const Lock lock(mutex_);
    // A failure gets a step of its own, so that it shows as one.
    for (const Ledger& books : ledgers_) extend = extend && books.open.refused == 0;
    for (Ledger& books : ledgers_) {
      books.fold_peak();
      const Bytes allocated = books.pool.usage().allocated;
      if (books.open.refused == 0) books.open.allocated = allocated;
      wanted = books.policy.end_step(allocated, books.open.peak, extend) || wanted;
    }
  }
  const bool exact = wanted && collect_in_stages();

  const Lock lock(mutex_);
  const double now = steady_seconds();
  const double seconds = now - step_start_.seconds;
  if (!extend) last_step_seconds_ = seconds;
  step_start_ = {step_start_.step + (extend ? 0 : 1), now};
  if (!extend) ++logged_steps_;
  for (Ledger& books : ledgers_) {
    const Usage usage = books.pool.usage();
    books.fold_peak();
    StepRecord record = books.open_record();
    record.step = logged_steps_;
    record.seconds = seconds;
    if (record.refused == 0) record.exact = exact;
    extend ? books.log.extend_last(record) : books.log.append(record);
    books.open = StepRecord{};
    books.policy.settle(usage.allocated);
    books.pool.start_step(step_start_.step);
  }
}

std::int64_t Manager::mark_step() {
  const bool finished = backward_.take_ended();
  close_step(std::exchange(extendable_, false) && !finished);
  const Lock lock(mutex_);
  return logged_steps_;
}

void Manager::settle_steps() {
  close_finished_step();
  if (phase_ == Phase::kOptimizer) close_step(true);
  phase_ = Phase::kForward;
  extendable_ = false;
}

Bytes Manager::close_epoch(c10::Device device) {
  settle_steps();
  const Lock lock(mutex_);
  Ledger& books = ledger(device);
  books.fold_peak();
  return std::exchange(books.epoch_peak, 0);
}

std::vector<StepRecord> Manager::steps(c10::Device device) {
  close_finished_step();
  const Lock lock(mutex_);
  Ledger& books = ledger(device);
  std::vector<StepRecord> records = books.log.records();
  if (books.open.refused > 0) {
    books.fold_peak();
    records.push_back(books.open_record());
    records.back().step = logged_steps_ + 1;
    records.back().seconds = steady_seconds() - step_start_.seconds;
  }
  return records;
}

void Manager::clear_log() {
  backward_.take_ended();
  const Lock lock(mutex_);
  for (Ledger& books : ledgers_) books.restart();
  logged_steps_ = 0;
  phase_ = Phase::kForward;
  extendable_ = false;
  step_start_.seconds = steady_seconds();
}

void Manager::manage(Collector collector) {
  const Lock lock(mutex_);
  collector_ = std::move(collector);
  managing_ = true;
  update_caching();
}

void Manager::unmanage() {
  const Lock lock(mutex_);
  managing_ = false;
  collector_ = {};
  for (Ledger& books : ledgers_) books.pool.set_limit(kNoLimit);
  update_caching();
}

Bytes Manager::set_limit(c10::Device device, Bytes limit) {
  const Lock lock(mutex_);
  Pool& pool = ledger(device).pool;
  const Bytes old = pool.usage().limit;
  pool.set_limit(limit);
  return old;
}

Stats Manager::stats(c10::Device device) {
  const Lock lock(mutex_);
  Ledger& books = ledger(device);
  books.fold_peak();
  return {books.pool.usage(), books.pool.capacity(), books.peak,   books.garbage_freed,
          books.failures,     logged_steps_,         collections_, collection_seconds_};
}

Bytes Manager::reset_peak(c10::Device device) {
  const Lock lock(mutex_);
  Ledger& books = ledger(device);
  books.fold_peak();
  return std::exchange(books.peak, books.pool.usage().allocated);
}

Bytes Manager::release(c10::Device device) {
  const Lock lock(mutex_);
  Pool& pool = ledger(device).pool;
  const Bytes before = pool.usage().released;
  pool.release();
  return pool.usage().released - before;
}

bool Manager::has_headroom(c10::Device device, Bytes size) {
  const std::vector<c10::Device> known = devices();
  if (std::find(known.begin(), known.end(), device) == known.end()) return size <= kSystemReserve;
  const Lock lock(mutex_);
  Pool& pool = ledger(device).pool;
  const Usage usage = pool.usage();
  if (size > usage.limit - usage.allocated) return false;
  return size <= kSurelyFits || size <= pool.capacity().free + usage.reserved - usage.allocated;
}

Manager::PeakWatch::PeakWatch(Manager& manager, c10::Device device) : manager_(manager) {
  const Lock lock(manager.mutex_);
  ledger_ = &manager.ledger(device);
  ledger_->fold_peak();
  peak_ = ledger_->watches.insert(ledger_->watches.end(), 0);
}

Manager::PeakWatch::~PeakWatch() {
  const Lock lock(manager_.mutex_);
  ledger_->watches.erase(peak_);
}

Bytes Manager::PeakWatch::take() {
  const Lock lock(manager_.mutex_);
  ledger_->fold_peak();
  return std::exchange(*peak_, 0);
}

Manager::Aside::Aside(Manager& manager) : manager_(manager) {
  manager.settle_steps();
  const Lock lock(manager.mutex_);
  ++manager.asides_;
  for (Ledger& books : manager.ledgers_) {
    books.fold_peak();
    suspended_.push_back({books.open, books.epoch_peak});
  }
}

Manager::Aside::~Aside() {
  const Lock lock(manager_.mutex_);
  --manager_.asides_;
  auto books = manager_.ledgers_.begin();
  for (const Suspended& was : suspended_) {
    books->fold_peak();
    books->open = was.step;
    books->epoch_peak = was.epoch_peak;
    ++books;
  }
}

Manager::CacheHold::CacheHold(Manager& manager) : manager_(manager) {
  const Lock lock(manager.mutex_);
  ++manager.cache_holds_;
  manager.update_caching();
}

Manager::CacheHold::~CacheHold() {
  const Lock lock(manager_.mutex_);
  --manager_.cache_holds_;
  manager_.update_caching();
}

}  // namespace torchmem::memory
