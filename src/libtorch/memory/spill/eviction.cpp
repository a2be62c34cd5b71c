// Which pages leave, and how.
#include <algorithm>

#include "libtorch/memory/cpu_pool.h"
#include "libtorch/memory/memory.h"
#include "libtorch/memory/seal.h"
#include "libtorch/memory/spill/pager.h"

namespace torchmem::memory {

std::vector<Pager::Victim> Pager::victims(c10::Device device) {
  drop_dead_pages();
  std::vector<Victim> found;
  std::unordered_map<const void*, std::size_t> places;
  for (auto& [key, page] : pages_) {
    c10::Storage storage(page.storage.lock());
    if (!storage) continue;
    const void* address = storage.data();
    auto size = static_cast<Bytes>(storage.nbytes());
    if (device.is_cpu()) {
      if (storage.device().is_cuda())
        address = page.card.copy() ? page.card.copy()->data.get() : nullptr;
      size = CpuPool::instance().movable_size(address);
    } else if (storage.device() != device || (page.card.is_out() && !page.card.is_incoming())) {
      continue;
    } else if (page.card.is_incoming()) {
      address = &page;
    }
    if (size == 0) continue;
    const auto [place, is_new] = places.emplace(address, found.size());
    if (is_new) found.push_back({address, size, order_.distance(page.uses), false, {}});
    Victim& victim = found[place->second];
    victim.distance = std::min(victim.distance, order_.distance(page.uses));
    victim.is_expected = victim.is_expected || order_.is_expected(page.uses);
    victim.storages.push_back(std::move(storage));
  }
  const auto is_busy = [&](const Victim& victim) {
    // Main memory's copy of a card's storage is not what an operation uses.
    const bool is_copy = victim.storages[0].device() != device;
    return !is_copy && !is_idle(victim);
  };
  found.erase(std::remove_if(found.begin(), found.end(), is_busy), found.end());
  return found;
}

bool Pager::is_idle(const Victim& victim) {
  return std::all_of(victim.storages.begin(), victim.storages.end(), [&](const auto& storage) {
    const Page* const page = find(storage);
    return page != nullptr && page->pins == 0 && !page->card.is_borrowed(storage);
  });
}

TensorKind Pager::kind_of(const Victim& victim) {
  TensorKind kind = TensorKind::kOther;
  for (const c10::Storage& storage : victim.storages) {
    const Page& page = *find(storage);
    // Such as a frozen weight, or the data.
    const bool outlasts_steps = manager().tracker().completed_passes() > page.born + 1;
    if (page.kind != TensorKind::kActivations || !outlasts_steps) kind = std::min(kind, page.kind);
  }
  return kind;
}

Bytes Pager::movable(const Pool& pool) {
  const c10::Device device(pool.traits.name);
  const Lock lock(mutex_);
  Bytes total = 0;
  for (const Victim& victim : victims(device)) total += victim.size;
  return total + (device.is_cpu() ? host_copies_.spare_size() : 0);
}

Bytes Pager::unexpected(const Pool& pool) {
  const Lock lock(mutex_);
  Bytes total = 0;
  for (const Victim& victim : victims(c10::Device(pool.traits.name))) {
    if (!victim.is_expected && kind_of(victim) != TensorKind::kWeights) total += victim.size;
  }
  return total;
}

SpillTraffic Pager::move_out(const Pool& pool, Bytes wanted) {
  const c10::Device device(pool.traits.name);
  Lock lock(mutex_);
  stop_.reset();
  SpillTraffic traffic;
  if (!on_ || wanted <= 0) return traffic;
  std::vector<Victim> queue = victims(device);
  std::sort(queue.begin(), queue.end(),
            [](const Victim& a, const Victim& b) { return a.distance > b.distance; });
  if (device.is_cpu()) {
    traffic.of(TensorKind::kOther) += host_copies_.spare_size();
    host_copies_.release_idle(steady_seconds());
  }
  has_moved_ = true;
  try {
    auto victim = queue.begin();
    for (; victim != queue.end() && traffic.total() < wanted; ++victim) {
      device.is_cpu() ? move_to_file(*victim, traffic) : move_to_host(*victim, traffic, lock);
    }
    // Those that are next start to leave the card now, so that it need not wait for them then.
    for (Bytes ahead = 0; device.is_cuda() && victim != queue.end(); ++victim) {
      ahead += victim->size;
      if (ahead > wanted) break;
      if (victim->is_expected && is_sealed(victim->storages[0]))
        copy_to_host(*victim, traffic, lock);
    }
  } catch (const SpillError& error) {
    stop_ = error;
  } catch (const c10::OutOfMemoryError& error) {
    if (!lock.owns_lock()) lock.lock();
    if (traffic.total() < wanted) {
      stop_.emplace(SpillStop{SpillStop::Reason::kMainMemory},
                    "main memory is full too (" + error.msg() + ")");
    }
  }
  return traffic;
}

void Pager::move_to_file(const Victim& victim, SpillTraffic& traffic) {
  if (file_->is_inherited()) file_ = std::make_shared<SpillFile>(file_->folder(), file_->cap());
  HostCopy* const copy = find(victim.storages[0])->card.copy().get();
  if (copy != nullptr) {
    copy->link->unpin();
    copy->is_in_file = true;
  }
  traffic.written += CpuPool::instance().move_out(victim.address, file_);
  traffic.of(kind_of(victim)) += victim.size;
  last_write_ = steady_seconds();
  if (copy == nullptr) await(victim);
}

// Null if it has come into use, or has left, while the lock was open.
std::shared_ptr<HostCopy> Pager::copy_to_host(const Victim& victim, SpillTraffic& traffic,
                                              Lock& lock) {
  const c10::Storage& first = victim.storages[0];
  const auto is_still_there = [&] {
    return is_idle(victim) &&
           std::all_of(victim.storages.begin(), victim.storages.end(),
                       [&](const c10::Storage& each) { return each.data() == victim.address; });
  };
  if (!is_still_there()) return nullptr;
  for (const c10::Storage& storage : victim.storages) {
    if (const auto& copy = find(storage)->card.copy()) return copy;
  }
  std::shared_ptr<HostCopy> copy = host_copies_.take(first.device(), victim.size);
  if (!copy) {
    lock.unlock();
    auto block = std::make_unique<HostCopy>(first.device(), victim.size);
    lock.lock();
    copy = host_copies_.share(std::move(block));
    if (!is_still_there()) return nullptr;
  }
  find(first)->card.start_write(first, copy);
  traffic.written += victim.size;
  return copy;
}

void Pager::move_to_host(const Victim& victim, SpillTraffic& traffic, Lock& lock) {
  if (Page* const page = find(victim.storages[0]); page != nullptr && page->card.is_incoming()) {
    if (page->pins > 0) return;
    page->card.settle();
  } else if (const std::shared_ptr<HostCopy> copy = copy_to_host(victim, traffic, lock)) {
    for (const c10::Storage& storage : victim.storages) {
      Page& each = *find(storage);
      each.card.leave(storage, copy, each);
    }
    await(victim);
  } else {
    return;
  }
  traffic.of(kind_of(victim)) += victim.size;
}

void Pager::await(const Victim& victim) {
  for (const c10::Storage& storage : victim.storages) {
    const UseOrder::Uses& uses = find(storage)->uses;
    if (order_.is_expected(uses)) awaited_.emplace(uses.next, storage.unsafeGetStorageImpl());
  }
}

}  // namespace torchmem::memory
