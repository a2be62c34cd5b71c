// The storages that autograd has saved, and where their bytes are now: on their own device, in main
// memory, or in the file.
//
// Spilling swaps the data of a storage, and leaves its tensors alone. So views, shared storages and
// version counters need no care.
#pragma once

#include <c10/core/Storage.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "core/memory/spilling.h"
#include "libtorch/memory/spill/file.h"

namespace torchmem::memory {

// There is one, for ever, as graphs outlive any owner that it could have. Its lock is never held
// over an allocation, which may collect, and so destroy graphs.
class SpillStore final : public Spiller {
 public:
  struct Record;
  static SpillStore& instance();

  // Null ends spilling. What is in the old file still comes back.
  void use(std::shared_ptr<SpillFile> file);
  bool is_on() const { return on_; }

  // For one tensor of this storage, which nothing but the graph can reach, and which has to live
  // until forget(). Null if the storage can never move.
  Record* hold(const c10::Storage& storage);
  void forget(Record* record);
  // The caller must already hold another tensor of the storage, which keeps it from leaving again.
  void bring_back(Record& record);
  bool is_spilled(const Record& record);

  Bytes movable(const Pool& pool) override;
  Bytes move_out(const Pool& pool, Bytes wanted) override;
  SpillStop last_stop() override;
  void forget_stop() override;
  void release_idle(double seconds) override;

  // last_stop() in words for the user, or nothing.
  std::string last_stop_text();

  struct Record {
    c10::Storage storage;
    std::int64_t age = 0;
    std::size_t holders = 0;
    c10::DataPtr host_copy;  // of a GPU's storage
    std::shared_ptr<SpillFile> file;
    Bytes offset = 0;
  };

 private:
  using Lock = std::unique_lock<std::mutex>;

  Record* oldest_movable(c10::Device device, std::int64_t after);
  void move_to_file(Record& record);
  bool move_to_host(std::int64_t age, Lock& lock);
  void leave_file(Record& record);

  std::atomic<bool> on_{false};
  std::mutex mutex_;
  std::unordered_map<const c10::StorageImpl*, Record> records_;
  std::map<std::int64_t, Record*> in_memory_;  // by age
  std::int64_t last_age_ = 0;
  std::shared_ptr<SpillFile> file_;
  double last_write_ = 0;
  bool draining_ = false;  // the file shrinks as it empties, until the next write
  SpillStop stop_;
  std::string stop_text_;  // counts only while `stop_` has a reason
};

}  // namespace torchmem::memory
