// Where the bytes of one storage of a card are: on the card, in main memory, or in both. It does no
// locking.
//
// Moving out takes the data from the storage and leaves its tensors alone, so views need no care.
//
// Code can reach a storage without passing the dispatcher, as other packages' kernels and those of
// the JIT compiler do. So between operations it is sealed (see seal.h). If the seal is broken then,
// someone has a pointer and may have written through it, so the storage stays until its next
// operation. One that is out has a seal whose breaking brings it back.
#pragma once

#include <c10/core/Storage.h>

#include "libtorch/memory/spill/host_copies.h"

namespace torchmem::memory {

class CardPage {
 public:
  CardPage() = default;
  CardPage(const CardPage&) = delete;
  CardPage& operator=(const CardPage&) = delete;
  ~CardPage() { settle(); }

  bool is_out() const { return allocator_ != nullptr; }
  // Whether it is out, and its bytes are on their way to a block of the card.
  bool is_incoming() const { return static_cast<bool>(incoming_); }
  bool is_borrowed(const c10::Storage& storage) const;
  // Null unless main memory has the same bytes.
  const std::shared_ptr<HostCopy>& copy() const { return copy_; }

  // For one that is on the card. It stays there meanwhile.
  void start_write(const c10::Storage& storage, std::shared_ptr<HostCopy> copy);
  // `stand_in` is asked for the storage's next block if the seal is broken.
  void leave(const c10::Storage& storage, std::shared_ptr<HostCopy> copy, c10::Allocator& stand_in);
  // For one that is out.
  void start_fetch(const c10::Storage& storage, c10::DataPtr block);
  // Ends the fetch, and returns what the storage's data has to become.
  c10::DataPtr take_fetched(const c10::Storage& storage);
  void come_back(const c10::Storage& storage);
  // Has the card wait for a copy that is under way, and gives up a fetch.
  void settle();
  // Whether only a copy that is under way keeps the storage alive.
  bool is_abandoned() const { return writing_ && writing_.use_count() == 1; }

  // Around the operations that use it. No seal may be added while a checkpoint records, as that
  // trusts seals too.
  void begin_use(const c10::Storage& storage, bool writes);
  void end_use(const c10::Storage& storage, bool may_seal);

 private:
  std::shared_ptr<HostCopy> copy_;
  c10::Allocator* allocator_ = nullptr;  // the storage's own, while it is out
  c10::DataPtr incoming_;
  c10::Storage writing_;  // until the card has waited for the copy
  bool was_sealed_ = false;
  bool has_own_seal_ = false;  // and not a checkpoint's
};

}  // namespace torchmem::memory
