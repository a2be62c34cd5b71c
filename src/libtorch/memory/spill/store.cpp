#include "libtorch/memory/spill/store.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include "libtorch/memory/cpu_pool.h"
#include "libtorch/memory/cuda_support.h"

namespace torchmem::memory {
namespace {

using Record = SpillStore::Record;

// The books of a smaller storage take about as much as moving it would free.
constexpr std::size_t kSmallestMoved = 2 * kKiB;

Bytes size_of(const Record& record) { return static_cast<Bytes>(record.storage.nbytes()); }

bool is_away(const Record& record) { return record.host_copy || record.file; }

bool can_leave(const Record& record, c10::Device device) {
  // The record's own reference, and one for each saved tensor.
  return record.storage.use_count() == record.holders + 1 && size_of(record) > 0 &&
         (record.host_copy ? device.is_cpu() : record.storage.device() == device);
}

void drop_data(Record& record) {
  record.storage.set_data_ptr_noswap({nullptr, record.storage.device()});
}

}  // namespace

SpillStore& SpillStore::instance() {
  static auto* const store = new SpillStore;
  return *store;
}

void SpillStore::use(std::shared_ptr<SpillFile> file) {
  const Lock lock(mutex_);
  on_ = file != nullptr;
  file_ = std::move(file);
  stop_ = {};
}

Record* SpillStore::hold(const c10::Storage& storage) {
  // Borrowed memory, such as an R array's, and pinned memory are not ours to move.
  const bool is_ours =
      storage.device_type() == c10::kCUDA || storage.data_ptr().get_deleter() == CpuPool::deleter;
  if (!is_ours || storage.allocator() == nullptr || storage.nbytes() < kSmallestMoved) {
    return nullptr;
  }
  const Lock lock(mutex_);
  Record& record = records_[storage.unsafeGetStorageImpl()];
  if (record.holders++ == 0) {
    record.storage = storage;
    record.age = ++last_age_;
    in_memory_.emplace_hint(in_memory_.end(), record.age, &record);
  }
  return &record;
}

void SpillStore::forget(Record* record) {
  const Lock lock(mutex_);
  if (--record->holders > 0) return;
  if (record->file) leave_file(*record);
  in_memory_.erase(record->age);
  records_.erase(record->storage.unsafeGetStorageImpl());
}

bool SpillStore::is_spilled(const Record& record) {
  const Lock lock(mutex_);
  return is_away(record);
}

void SpillStore::leave_file(Record& record) {
  record.file->erase(record.offset, size_of(record));
  if (draining_) record.file->shrink();
  record.file = nullptr;
}

void SpillStore::bring_back(Record& record) {
  Lock lock(mutex_);
  if (!is_away(record)) return;
  const bool is_in_file = record.file != nullptr;
  lock.unlock();

  const c10::Device device = record.storage.device();
  const Bytes size = size_of(record);
  const c10::DeviceGuard guard(device);
  c10::DataPtr data = record.storage.allocator()->allocate(size);
  c10::DataPtr staged;
  if (is_in_file && !device.is_cpu()) staged = c10::GetCPUAllocator()->allocate(size);

  lock.lock();
  if (!is_away(record)) return;  // another thread of backward was faster
  if (is_in_file) {
    try {
      record.file->read(record.offset, (staged ? staged : data).get(), size);
    } catch (const std::runtime_error& error) {
      TORCH_CHECK(false, "torchmem: a spilled tensor cannot come back, as ", error.what(), ".");
    }
  }
  if (!device.is_cpu()) {
    cuda::copy_and_wait(data.get(), (staged ? staged : record.host_copy).get(), size, device);
  }
  if (is_in_file) leave_file(record);
  record.host_copy.clear();
  record.storage.set_data_ptr_noswap(std::move(data));
  in_memory_.emplace(record.age, &record);
}

Bytes SpillStore::movable(const Pool& pool) {
  const c10::Device device(pool.traits.name);
  const Lock lock(mutex_);
  Bytes total = 0;
  for (const auto& [age, record] : in_memory_) {
    if (can_leave(*record, device)) total += size_of(*record);
  }
  return total;
}

Record* SpillStore::oldest_movable(c10::Device device, std::int64_t after) {
  const auto found =
      std::find_if(in_memory_.upper_bound(after), in_memory_.end(),
                   [&](const auto& each) { return can_leave(*each.second, device); });
  return found == in_memory_.end() ? nullptr : found->second;
}

Bytes SpillStore::move_out(const Pool& pool, Bytes wanted) {
  const c10::Device device(pool.traits.name);
  Lock lock(mutex_);
  stop_ = {};
  Bytes moved = 0;
  try {
    for (std::int64_t age = 0; moved < wanted && file_ != nullptr;) {
      Record* const record = oldest_movable(device, age);
      if (record == nullptr) break;
      age = record->age;
      const Bytes size = size_of(*record);
      if (device.is_cpu()) move_to_file(*record);
      if (device.is_cpu() || move_to_host(age, lock)) moved += size;
    }
  } catch (const SpillFile::CapReached& error) {
    stop_ = {SpillStop::Reason::kCap, file_->cap()};
    stop_text_ = error.what();
  } catch (const std::runtime_error& error) {
    stop_ = {SpillStop::Reason::kDisk};
    stop_text_ = error.what();
  } catch (const c10::OutOfMemoryError& error) {
    if (!lock.owns_lock()) lock.lock();
    stop_ = {SpillStop::Reason::kMainMemory};
    stop_text_ = "main memory is full too (" + error.msg() + ")";
  }
  return moved;
}

void SpillStore::move_to_file(Record& record) {
  if (file_->is_inherited()) file_ = std::make_shared<SpillFile>(file_->folder(), file_->cap());
  const void* const data = record.host_copy ? record.host_copy.get() : record.storage.data();
  record.offset = file_->write(data, size_of(record));
  record.file = file_;
  record.host_copy.clear();
  drop_data(record);
  in_memory_.erase(record.age);
  last_write_ = steady_seconds();
  draining_ = false;
}

// False if the record was destroyed, or came into use, while the lock was open.
bool SpillStore::move_to_host(std::int64_t age, Lock& lock) {
  const c10::Device device = in_memory_[age]->storage.device();
  const Bytes size = size_of(*in_memory_[age]);
  lock.unlock();
  c10::DataPtr copy = c10::GetCPUAllocator()->allocate(size);
  lock.lock();
  const auto found = in_memory_.find(age);
  if (found == in_memory_.end()) return false;
  Record& record = *found->second;
  if (!can_leave(record, device) || size_of(record) != size) return false;
  cuda::copy_and_wait(copy.get(), record.storage.data(), size, device);
  record.host_copy = std::move(copy);
  drop_data(record);
  return true;
}

void SpillStore::release_idle(double seconds) {
  const Lock lock(mutex_);
  if (file_ == nullptr || last_write_ > seconds) return;
  draining_ = true;
  file_->shrink();
}

SpillStop SpillStore::last_stop() {
  const Lock lock(mutex_);
  return stop_;
}

void SpillStore::forget_stop() {
  const Lock lock(mutex_);
  stop_ = {};
}

std::string SpillStore::last_stop_text() {
  const Lock lock(mutex_);
  return stop_.reason == SpillStop::Reason::kNone ? "" : stop_text_;
}

}  // namespace torchmem::memory
