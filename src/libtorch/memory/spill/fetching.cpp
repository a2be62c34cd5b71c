// How pages come back.
#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "libtorch/memory/cpu_pool.h"
#include "libtorch/memory/memory.h"
#include "libtorch/memory/spill/pager.h"

namespace torchmem::memory {
namespace {

// How far ahead of its use a page is fetched. Each operation counts twice, so this is about one
// block of a transformer.
constexpr UseOrder::Time kLookAhead = 64;

AllocatingPool& allocating_pool(c10::Device device) {
  return static_cast<AllocatingPool&>(pool_of(device));
}

}  // namespace

void Pager::bring_back(c10::ArrayRef<Operand> operands) {
  for (const Operand& operand : operands) {
    if (!operand.storage) continue;
    fetch(operand.storage, operand.is_written);
    if (!operand.storage.device().is_cuda()) continue;
    const Lock lock(mutex_);
    if (Page* page = find(operand.storage))
      page->card.begin_use(operand.storage, operand.is_written);
  }
  fetch_ahead();
}

// It does nothing for one that is not out.
void Pager::fetch(const c10::Storage& storage, bool for_writing) {
  if (storage.device().is_cuda()) {
    Lock lock = ensure_fetch(storage);
    Page* const page = find(storage);
    if (page != nullptr && page->card.is_out()) page->card.come_back(storage);
    return;
  }
  CpuPool& pool = CpuPool::instance();
  const FileBacking* const backing = pool.find_out(storage.data());
  if (backing == nullptr) return;
  const auto size = static_cast<Bytes>(storage.nbytes());
  request_return(manager(), pool, size, [&] {
    pool.count_in(storage.data());
    return c10::DataPtr();
  });
  manager().note_fetched(pool, size);
  try {
    backing->come_back(for_writing);
  } catch (const SpillError& error) {
    TORCH_CHECK(false, "torchmem: a spilled tensor cannot come back, as ", error.what(), ".");
  }
}

// Returns with the lock, once the page is either on the card or on its way there.
Pager::Lock Pager::ensure_fetch(const c10::Storage& storage) {
  for (;;) {
    Lock lock(mutex_);
    const Page* const page = find(storage);
    if (page == nullptr || !page->card.is_out() || page->card.is_incoming()) return lock;
    lock.unlock();
    const c10::DeviceGuard guard(storage.device());
    AllocatingPool& pool = allocating_pool(storage.device());
    const auto size = static_cast<Bytes>(storage.nbytes());
    start_fetch(storage,
                request_return(manager(), pool, size, [&] { return pool.allocate(size); }));
  }
}

void Pager::start_fetch(const c10::Storage& storage, c10::DataPtr block) {
  {
    const Lock lock(mutex_);
    Page* const page = find(storage);
    // Another thread of backward may have been faster.
    if (page == nullptr || !page->card.is_out() || page->card.is_incoming()) return;
    page->card.start_fetch(storage, std::move(block));
    // The card has read it straight from the file, whose pages must not stay in the process.
    const void* const copy = page->card.copy()->data.get();
    if (const FileBacking* backing = CpuPool::instance().find_out(copy)) backing->drop_pages();
  }
  manager().note_fetched(pool_of(storage.device()), static_cast<Bytes>(storage.nbytes()));
}

c10::DataPtr Pager::Page::allocate(std::size_t /*size*/) {
  const c10::Storage own(storage.lock());
  const Lock lock = Pager::instance().ensure_fetch(own);
  return card.take_fetched(own);
}

void Pager::fetch_ahead() {
  for (;;) {
    Lock lock(mutex_);
    if (awaited_.empty() || awaited_.begin()->first > order_.now() + kLookAhead) return;
    const auto [time, key] = *awaited_.begin();
    awaited_.erase(awaited_.begin());
    const auto found = pages_.find(key);
    if (found == pages_.end() || found->second.uses.next != time || time <= order_.now()) continue;
    const c10::Storage storage(found->second.storage.lock());
    if (!storage || !is_out(storage, found->second)) continue;
    if (storage.device().is_cpu()) {
      if (const auto* backing = CpuPool::instance().find_out(storage.data())) backing->read_ahead();
      continue;
    }
    lock.unlock();
    if (fetch_to_card_ahead(storage)) continue;
    lock.lock();
    awaited_.emplace(time, key);
    return;
  }
}

// False if it has to wait until those before it have been used.
bool Pager::fetch_to_card_ahead(const c10::Storage& storage) {
  AllocatingPool& pool = allocating_pool(storage.device());
  const auto size = static_cast<Bytes>(storage.nbytes());
  Bytes allowed = manager().spill_slack(pool);
  if (size > allowed) return true;
  {
    const Lock lock(mutex_);
    const auto has_arrived = [&](const c10::weak_intrusive_ptr<c10::StorageImpl>& each) {
      const c10::Storage other(each.lock());
      const Page* const page = find(other);
      if (page == nullptr || !page->card.is_incoming()) return true;
      // One that was not used when it was expected waits for its eviction.
      if (order_.is_expected(page->uses)) allowed -= static_cast<Bytes>(other.nbytes());
      return !order_.is_expected(page->uses);
    };
    incoming_.erase(std::remove_if(incoming_.begin(), incoming_.end(), has_arrived),
                    incoming_.end());
    if (size > allowed) return false;
    incoming_.push_back(storage.getWeakStorageImpl());
  }
  const c10::DeviceGuard guard(storage.device());
  if (c10::DataPtr block = request_if_free(manager(), pool, size)) {
    start_fetch(storage, std::move(block));
  }
  return true;
}

}  // namespace torchmem::memory
