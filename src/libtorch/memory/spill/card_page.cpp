#include "libtorch/memory/spill/card_page.h"

#include <c10/core/impl/COWDeleter.h>

#include "libtorch/memory/seal.h"

namespace torchmem::memory {
namespace {

// No data, as if shared with another storage. So whoever asks for a writable pointer makes LibTorch
// turn to the storage's allocator. It gets a reference to spare, for a turn that fails.
c10::DataPtr shared_nothing(c10::Device device) {
  namespace cow = c10::impl::cow;
  static auto* const context = new cow::COWDeleterContext({nullptr, [](void* /*data*/) {}});
  context->increment_refcount();
  context->increment_refcount();
  return {nullptr, context, cow::cow_deleter, device};
}

}  // namespace

bool CardPage::is_borrowed(const c10::Storage& storage) const {
  return was_sealed_ && !is_sealed(storage);
}

void CardPage::start_write(const c10::Storage& storage, std::shared_ptr<HostCopy> copy) {
  copy->link->start_copy(copy->data.get(), storage.data(), static_cast<Bytes>(storage.nbytes()));
  copy_ = std::move(copy);
  writing_ = storage;
}

void CardPage::leave(const c10::Storage& storage, std::shared_ptr<HostCopy> copy,
                     c10::Allocator& stand_in) {
  settle();
  copy->link->make_card_wait();
  copy_ = std::move(copy);
  was_sealed_ = is_sealed(storage);
  allocator_ = storage.allocator();
  storage.unsafeGetStorageImpl()->set_allocator(&stand_in);
  storage.set_data_ptr_noswap(shared_nothing(storage.device()));
}

void CardPage::start_fetch(const c10::Storage& storage, c10::DataPtr block) {
  copy_->link->start_copy(block.get(), copy_->data.get(), static_cast<Bytes>(storage.nbytes()));
  incoming_ = std::move(block);
}

c10::DataPtr CardPage::take_fetched(const c10::Storage& storage) {
  copy_->link->make_card_wait();
  storage.unsafeGetStorageImpl()->set_allocator(std::exchange(allocator_, nullptr));
  was_sealed_ = true;
  return std::exchange(incoming_, {});
}

void CardPage::come_back(const c10::Storage& storage) {
  const bool was_sealed = was_sealed_;
  storage.set_data_ptr_noswap(take_fetched(storage));
  was_sealed_ = was_sealed;
  if (was_sealed) seal(storage);
}

void CardPage::settle() {
  if (writing_ || incoming_) copy_->link->make_card_wait();
  writing_ = {};
  incoming_.clear();
}

void CardPage::begin_use(const c10::Storage& storage, bool writes) {
  settle();
  if (writes || is_borrowed(storage)) copy_ = nullptr;
  if (std::exchange(has_own_seal_, false)) unseal(storage);
  was_sealed_ = false;
}

void CardPage::end_use(const c10::Storage& storage, bool may_seal) {
  if (may_seal && !is_sealed(storage)) {
    seal(storage);
    has_own_seal_ = true;
  }
  was_sealed_ = is_sealed(storage);
  if (!was_sealed_) copy_ = nullptr;
}

}  // namespace torchmem::memory
