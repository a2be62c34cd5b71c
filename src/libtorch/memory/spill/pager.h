// Moves storages out of a device that is full, and back when an operation needs them: from a card
// to main memory, and from there to the file. A *page* is what it knows of one storage, which it
// learns of from the operations that use it. docs/internals/memory.md has the rules.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/memory/spilling.h"
#include "core/memory/use_order.h"
#include "libtorch/memory/spill/card_page.h"
#include "libtorch/memory/spill/file.h"
#include "libtorch/memory/spill/operands.h"

namespace torchmem::memory {

// There is one, for ever, as tensors outlive any owner that it could have. Its lock is never held
// over a request for memory, or any other call that locks the manager.
class Pager final : public Spiller {
 public:
  static Pager& instance();

  // These two are for the main thread. What is in an earlier file stays usable.
  void start(std::shared_ptr<SpillFile> file);
  // Brings everything back and ends, if there is room for that. Returns how much is still out.
  Bytes stop();
  bool is_on() const { return on_; }

  static bool can_move(const c10::Storage& storage);
  // Lets a storage move that no operation has shown yet.
  void introduce(const c10::Storage& storage, TensorKind kind);
  bool is_out(const c10::Storage& storage);

  // What Operands calls. The first returns whether the second has anything to do.
  bool pin(std::uint64_t operation, c10::ArrayRef<Operand> operands, bool are_results);
  void bring_back(c10::ArrayRef<Operand> operands);
  void unpin(c10::ArrayRef<Operand> operands, bool may_seal);

  Bytes movable(const Pool& pool) override;
  Bytes unexpected(const Pool& pool) override;
  Bytes outside(const Pool& pool) override;
  SpillTraffic move_out(const Pool& pool, Bytes wanted) override;
  SpillStop last_stop() override;
  void forget_stop() override;
  void release_idle(double seconds) override;

  // last_stop() in words for the user, or nothing.
  std::string last_stop_text();

  // For judging the evictions: each use of a page since the last call, if that asked for them.
  struct Use {
    UseOrder::Time time;
    std::int64_t page;
    Bytes size;
    bool is_written;
  };
  std::vector<Use> take_uses(bool go_on);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Key = const c10::StorageImpl*;

  // It stands in for the allocator of a card's storage that is out.
  struct Page final : c10::Allocator {
    Page(const c10::Storage& of, std::int64_t serial, std::uint64_t passes)
        : storage(of.getWeakStorageImpl()), number(serial), born(passes) {}
    c10::DataPtr allocate(std::size_t size) override;
    void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*size*/) const override {}

    // It holds no data, but keeps another storage from taking the address.
    const c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const std::int64_t number;
    const std::uint64_t born;  // after so many backward passes
    TensorKind kind = TensorKind::kOther;
    UseOrder::Uses uses;
    int pins = 0;
    CardPage card;
  };

  // A block that could leave a pool, and the pages that it holds the bytes of. There are several
  // where a checkpoint's snapshot shares a weight's data.
  struct Victim {
    const void* address;
    Bytes size;
    UseOrder::Time distance;
    bool is_expected;
    c10::SmallVector<c10::Storage, 1> storages;
  };

  Page& add_page(const c10::Storage& storage, TensorKind kind);
  Page* find(const c10::Storage& storage);
  bool is_out(const c10::Storage& storage, const Page& page) const;
  std::vector<c10::Storage> out_of(const Pool& pool);
  void drop_dead_pages();

  // In eviction.cpp, with move_out().
  std::vector<Victim> victims(c10::Device device);
  bool is_idle(const Victim& victim);
  TensorKind kind_of(const Victim& victim);
  void move_to_file(const Victim& victim, SpillTraffic& traffic);
  std::shared_ptr<HostCopy> copy_to_host(const Victim& victim, SpillTraffic& traffic, Lock& lock);
  void move_to_host(const Victim& victim, SpillTraffic& traffic, Lock& lock);
  void await(const Victim& victim);

  // In fetching.cpp, with bring_back().
  void fetch(const c10::Storage& storage, bool for_writing);
  Lock ensure_fetch(const c10::Storage& storage);
  void start_fetch(const c10::Storage& storage, c10::DataPtr block);
  void fetch_ahead();
  bool fetch_to_card_ahead(const c10::Storage& storage);

  std::atomic<bool> on_{false};
  std::atomic<bool> has_moved_{false};
  std::mutex mutex_;  // guards what follows
  HostCopies host_copies_;
  std::unordered_map<Key, Page> pages_;
  std::int64_t pages_made_ = 0;
  std::size_t pages_alive_ = 0;  // when the dead were last dropped
  UseOrder order_;
  std::vector<UseOrder::Uses*> recorded_;
  // Pages that are out, by the time of their next use, and those that are being fetched for it.
  std::multimap<UseOrder::Time, Key> awaited_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> incoming_;
  std::shared_ptr<SpillFile> file_;
  double last_write_ = 0;
  std::optional<SpillError> stop_;
  std::optional<std::vector<Use>> uses_;
};

}  // namespace torchmem::memory
