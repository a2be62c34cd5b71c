#include "libtorch/memory/checkpoint/storages.h"

#include <ATen/ops/empty.h>
#include <c10/core/impl/COW.h>

namespace torchmem::checkpoint {

bool is_constant(const at::Tensor& tensor) {
  return !tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

bool is_followed(const at::Tensor& tensor) {
  return !is_constant(tensor) && tensor.has_storage() && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_meta() && !tensor._is_zerotensor();
}

at::Tensor with_storage(const at::Tensor& tensor, c10::Storage storage) {
  auto copy = tensor.unsafeGetTensorImpl()->shallow_copy_and_detach(c10::VariableVersion(0), true);
  copy->set_storage_keep_dtype(std::move(storage));
  return at::Tensor(std::move(copy));
}

at::Tensor hollow(const at::Tensor& tensor) {
  return with_storage(tensor, {{}, 0, c10::DataPtr(nullptr, tensor.device())});
}

c10::Storage copy_of(const c10::Storage& storage) {
  const at::Tensor bytes = at::empty({0}, at::TensorOptions(storage.device()).dtype(at::kByte));
  return bytes.set_(storage).clone().storage();
}

void seal(const c10::Storage& storage) {
  c10::impl::cow::lazy_clone_storage(*storage.unsafeGetStorageImpl());
}

void unseal(const c10::Storage& storage) { storage.mutable_data(); }

bool is_sealed(const c10::Storage& storage) {
  return c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
}

}  // namespace torchmem::checkpoint
