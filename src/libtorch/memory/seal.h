// Notices code that reaches a storage without passing the dispatcher. A seal is LibTorch's
// copy-on-write mark: the first request for a writable pointer removes it, and copies nothing
// unless the data has another owner.
#pragma once

#include <c10/core/Storage.h>
#include <c10/core/impl/COW.h>

namespace torchmem::memory {

inline void seal(const c10::Storage& storage) {
  c10::impl::cow::lazy_clone_storage(*storage.unsafeGetStorageImpl());
}

// One that is out of its card stays there.
inline void unseal(const c10::Storage& storage) {
  if (storage.data() != nullptr) storage.mutable_data();
}

inline bool is_sealed(const c10::Storage& storage) {
  return c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
}

}  // namespace torchmem::memory
