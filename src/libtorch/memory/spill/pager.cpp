#include "libtorch/memory/spill/pager.h"

#include "libtorch/memory/cpu_pool.h"
#include "libtorch/memory/memory.h"

namespace torchmem::memory {
namespace {

// Nothing less than a page of memory can be mapped.
constexpr std::size_t kSmallestMoved = 4 * kKiB;

TensorKind kind_made_in(Phase phase) {
  if (phase == Phase::kBackward) return TensorKind::kGradients;
  return phase == Phase::kUpdate ? TensorKind::kOptimizer : TensorKind::kActivations;
}

}  // namespace

Pager& Pager::instance() {
  static auto* const pager = new Pager;
  return *pager;
}

void Pager::start(std::shared_ptr<SpillFile> file) {
  manager().set_spiller(this);
  CpuPool::instance().set_spilling(true);
  const Lock lock(mutex_);
  file_ = std::move(file);
  stop_.reset();
  on_ = true;
  update_interception();
}

Bytes Pager::stop() {
  const std::vector<Pool*> pools = manager().pools();
  const auto all_outside = [&] {
    Bytes size = 0;
    for (const Pool* pool : pools) size += outside(*pool);
    return size;
  };
  for (Pool* pool : pools) {
    const Bytes size = outside(*pool);
    if (size > 0 && size > room_in(*pool) - pool->usage().allocated) return all_outside();
  }
  // The manager must not spill ahead for a limit that has since been raised.
  manager().set_spiller(this);
  for (const Pool* pool : pools) {
    for (const c10::Storage& storage : out_of(*pool)) fetch(storage, false);
  }
  // Where the room was in pieces, others have had to leave for them.
  if (const Bytes size = all_outside(); size > 0) return size;

  manager().set_spiller(nullptr);
  CpuPool::instance().set_spilling(false);
  const Lock lock(mutex_);
  for (auto& [key, page] : pages_) {
    const c10::Storage storage(page.storage.lock());
    if (!storage) continue;
    if (storage.device().is_cpu()) {
      CpuPool::instance().detach(storage.data());
    } else {
      page.card.begin_use(storage, true);
    }
  }
  pages_.clear();
  host_copies_.release_idle(steady_seconds());
  order_ = {};
  awaited_.clear();
  incoming_.clear();
  has_moved_ = false;
  file_ = nullptr;
  stop_.reset();
  on_ = false;
  update_interception();
  return 0;
}

// Borrowed memory, such as an R array's, has no allocator.
bool Pager::can_move(const c10::Storage& storage) {
  return storage && storage.allocator() != nullptr && storage.nbytes() >= kSmallestMoved &&
         (storage.device().is_cpu() || storage.device().is_cuda());
}

void Pager::introduce(const c10::Storage& storage, TensorKind kind) {
  if (!on_ || !can_move(storage)) return;
  if (storage.device().is_cpu()) {
    CpuPool::instance().adopt(storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks(),
                              static_cast<Bytes>(storage.nbytes()));
  }
  const Lock lock(mutex_);
  Page& page = add_page(storage, kind);
  if (kind != TensorKind::kOther) page.kind = kind;
}

Pager::Page& Pager::add_page(const c10::Storage& storage, TensorKind kind) {
  const auto [entry, is_new] = pages_.try_emplace(
      storage.unsafeGetStorageImpl(), storage, pages_made_, manager().tracker().completed_passes());
  if (is_new) {
    ++pages_made_;
    entry->second.kind = kind;
  }
  return entry->second;
}

Pager::Page* Pager::find(const c10::Storage& storage) {
  const auto found = storage ? pages_.find(storage.unsafeGetStorageImpl()) : pages_.end();
  return found == pages_.end() ? nullptr : &found->second;
}

bool Pager::is_out(const c10::Storage& storage, const Page& page) const {
  if (!has_moved_) return false;
  if (!storage.device().is_cpu()) return page.card.is_out();
  return CpuPool::instance().find_out(storage.data()) != nullptr;
}

bool Pager::is_out(const c10::Storage& storage) {
  if (!on_) return false;
  const Lock lock(mutex_);
  const Page* const page = find(storage);
  return page != nullptr && is_out(storage, *page);
}

std::vector<c10::Storage> Pager::out_of(const Pool& pool) {
  std::vector<c10::Storage> out;
  if (!has_moved_) return out;
  const c10::Device device(pool.traits.name);
  const Lock lock(mutex_);
  for (const auto& [key, page] : pages_) {
    c10::Storage storage(page.storage.lock());
    if (storage && storage.device() == device && is_out(storage, page)) {
      out.push_back(std::move(storage));
    }
  }
  return out;
}

Bytes Pager::outside(const Pool& pool) {
  Bytes size = 0;
  for (const c10::Storage& storage : out_of(pool)) size += static_cast<Bytes>(storage.nbytes());
  return size;
}

void Pager::drop_dead_pages() {
  for (auto each = pages_.begin(); each != pages_.end();) {
    Page& page = each->second;
    if (page.card.is_abandoned()) page.card.settle();
    each = page.storage.expired() ? pages_.erase(each) : std::next(each);
  }
  pages_alive_ = pages_.size();
}

bool Pager::pin(std::uint64_t operation, c10::ArrayRef<Operand> operands, bool are_results) {
  constexpr std::size_t kFewPages = 256;
  const Phase phase = manager().phase();
  const TensorKind new_kind =
      are_results || phase == Phase::kUpdate ? kind_made_in(phase) : TensorKind::kOther;
  const Lock lock(mutex_);
  if (!on_) return false;
  if (pages_.size() > 2 * pages_alive_ + kFewPages) drop_dead_pages();
  bool is_any_out = false;
  recorded_.clear();
  for (const auto& [storage, is_written, is_weight] : operands) {
    Page* const page = storage ? &add_page(storage, new_kind) : nullptr;
    recorded_.push_back(page != nullptr ? &page->uses : nullptr);
    if (page == nullptr) continue;
    ++page->pins;
    if (is_weight) page->kind = TensorKind::kWeights;
    if (is_out(storage, *page)) {
      is_any_out = true;
    } else if (storage.device().is_cuda()) {
      page->card.begin_use(storage, is_written);
    }
    if (uses_) {
      uses_->push_back(
          {order_.now() + 1, page->number, static_cast<Bytes>(storage.nbytes()), is_written});
    }
  }
  order_.record(operation, recorded_);
  return is_any_out || !awaited_.empty();
}

void Pager::unpin(c10::ArrayRef<Operand> operands, bool may_seal) {
  const Lock lock(mutex_);
  for (const Operand& operand : operands) {
    Page* const page = find(operand.storage);
    if (page == nullptr || page->pins == 0) continue;
    --page->pins;
    if (page->pins == 0 && operand.storage.device().is_cuda() && !page->card.is_out()) {
      page->card.end_use(operand.storage, may_seal);
    }
  }
}

void Pager::release_idle(double seconds) {
  const Lock lock(mutex_);
  if (!has_moved_) return;
  drop_dead_pages();
  host_copies_.release_idle(seconds);
  if (last_write_ <= seconds) file_->shrink();
}

SpillStop Pager::last_stop() {
  const Lock lock(mutex_);
  return stop_ ? stop_->stop : SpillStop{};
}

void Pager::forget_stop() {
  const Lock lock(mutex_);
  stop_.reset();
}

std::string Pager::last_stop_text() {
  const Lock lock(mutex_);
  return stop_ ? stop_->what() : "";
}

std::vector<Pager::Use> Pager::take_uses(bool go_on) {
  const Lock lock(mutex_);
  std::vector<Use> taken = std::exchange(uses_, std::nullopt).value_or(std::vector<Use>{});
  if (go_on) uses_.emplace();
  return taken;
}

}  // namespace torchmem::memory
